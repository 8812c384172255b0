/* The heap of small blocks. Each lane has a shard, with its own lock and slabs;
 * a block is freed into the shard that it came from. Failures set no message, and
 * INFERPOOL_ERROR_LIMIT means that the credit, whose need is then set, is too small. */
#ifndef SMALL_SMALL_H
#define SMALL_SMALL_H

#include "base/brief_lock.h"
#include "base/lane.h"
#include "small/depot.h"

typedef struct Latest {
    atomic_size_t lent, idle; /* its address is in one of them at most */
    size_t size, capacity;
    inferpool_tag tag;
} Latest;

typedef struct Shard {
    _Alignas(CACHE_LINE) BriefLock lock;
    atomic_size_t live_published; /* the part of usage.live that the pool's estimate includes */
    Latest latest;
    Usage usage;
    Slab *open[CLASS_COUNT]; /* the slabs that have a free slot */
} Shard;

typedef struct SmallHeap {
    Budget *budget;
    Shard shards[LANE_COUNT];
    Depot depot;
} SmallHeap;

void small_init(SmallHeap *heap, Budget *budget);
void small_lock_shards(SmallHeap *heap);
void small_unlock_shards(SmallHeap *heap);

static inline bool is_small(const BlockRequest *request) {
    return request_footprint(request) < LARGE_MIN && request->alignment < LARGE_MIN;
}

/* Also frees the shard's latest block if it is idle, and forgets it. */
void small_lock(SmallHeap *heap, Shard *shard);
/* The same for the shard that has the slab, which it returns, or NULL if none does. */
Shard *small_lock_owner(SmallHeap *heap, Slab *slab);

/* Under the shard's lock. */

inferpool_status small_allocate(SmallHeap *heap, Shard *shard, const BlockRequest *request,
                                Credit *credit, BlockGrant *grant);
/* The same, but only if it takes no new slab and no new page. */
bool small_take_warm(Shard *shard, const BlockRequest *request, BlockGrant *grant);
/* The live block that `address` lies inside, if there is one. */
bool small_find_around(const Slab *slab, uintptr_t address, BlockInfo *block);
/* Returns whether a live block started at `address`. */
bool small_free(SmallHeap *heap, Shard *shard, Slab *slab, uintptr_t address);
/* Hands an empty slab to the depot. */
OFF_THE_WARM_PATH void small_return_slab(SmallHeap *heap, Shard *shard, Slab *empty);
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
