/* The heap of small blocks. Threads are dealt out to shards, each with its own lock and slabs;
 * a block is freed into the shard that it came from. Failures set no message.
 * Lock order: shards, lowest first, then the depot. */
#ifndef SMALL_SMALL_H
#define SMALL_SMALL_H

#include "small/depot.h"

#define SHARD_COUNT 16

typedef struct Shard {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    size_t live_published; /* the part of usage.live that the pool's estimate includes */
    Usage usage;
    Slab *open[CLASS_COUNT]; /* the slabs that have a free slot */
} Shard;

typedef struct SmallHeap {
    Budget *budget;
    Shard shards[SHARD_COUNT];
    Depot depot;
} SmallHeap;

void small_init(SmallHeap *heap, Budget *budget);
void small_lock_shards(SmallHeap *heap);
void small_unlock_shards(SmallHeap *heap);
Shard *small_own_shard(SmallHeap *heap);

static inline bool is_small(const BlockRequest *request) {
    return request_footprint(request) < LARGE_MIN && request->alignment < LARGE_MIN;
}

/* Locks and returns the shard that has the slab, or NULL if none does. */
Shard *small_lock_owner(Slab *slab);

/* Under the shard's lock. */

inferpool_status small_allocate(SmallHeap *heap, Shard *shard, const BlockRequest *request,
                                BlockGrant *grant);
/* The same, but only if it takes no new slab and no new page. */
bool small_take_warm(SmallHeap *heap, Shard *shard, const BlockRequest *request, BlockGrant *grant);
/* The live block that `address` lies inside, if there is one. */
bool small_find_around(const Slab *slab, uintptr_t address, BlockInfo *block);
void small_free(SmallHeap *heap, Shard *shard, Slab *slab, const BlockInfo *block);
/* Hands an empty slab to the depot. */
void small_return_slab(SmallHeap *heap, Shard *shard, Slab *empty);
/* For a size within the block's capacity. */
void small_resize(Shard *shard, Slab *slab, const BlockInfo *block, size_t size);

/* Under the locks of all shards. */

size_t small_shed(SmallHeap *heap, size_t bytes);
/* The depot's lock is held too. */
inferpool_status small_check(SmallHeap *heap, size_t *resident);

/* With no lock held. */

size_t small_shed_depot(SmallHeap *heap, size_t bytes);
/* Releases what a free has just left unused in this slab. */
void small_shed_slab(SmallHeap *heap, Slab *slab);
/* One tick of the reaper. Returns whether some spare memory is still within the window. */
bool small_tick(SmallHeap *heap);

#endif
