/* The heap of small blocks. Each shard has its own lock and slabs, and a block is freed into the
 * shard that it came from. Failures set no message, and INFERPOOL_ERROR_LIMIT means that the
 * credit, whose need is then set, is too small. */
#ifndef SMALL_SMALL_H
#define SMALL_SMALL_H

#include "base/brief_lock.h"
#include "base/shard.h"
#include "small/depot.h"

typedef struct IdleSlot {
    uintptr_t start;
    SlotRecord *record;
} IdleSlot;

typedef struct Shard {
    _Alignas(CACHE_LINE) BriefLock lock;
    atomic_size_t live_published; /* the part of usage.live that the pool's estimate includes */
    size_t publish_below;         /* below these live bytes, `live_published` must be lowered */
    uint64_t reuses;              /* each is a free and an allocation not yet in `usage` */
    uint8_t idle_counts[CLASS_COUNT];
    Usage usage;
    Slab *open[CLASS_COUNT]; /* the slabs that have a free slot */
    IdleSlot (*idle)[MOST_IDLE_SLOTS];
} Shard;

typedef struct SmallHeap {
    Budget *budget;
    Shard shards[SHARD_COUNT];
    Depot depot;
    IdleSlot idle[SHARD_COUNT][CLASS_COUNT]
                 [MOST_IDLE_SLOTS]; /* apart from the shards, as few are touched */
} SmallHeap;

void small_init(SmallHeap *heap, Budget *budget);
/* Also frees their idle blocks. */
void small_lock_shards(SmallHeap *heap);
void small_unlock_shards(SmallHeap *heap);

static inline bool is_small(const BlockSpec *spec) {
    return spec_footprint(spec) < LARGE_MIN && spec->alignment < LARGE_MIN;
}

/* Locks the shard that has the slab, and returns it, or NULL if none does. */
static inline Shard *small_lock_owner(Slab *slab) {
    for (Shard *owner; (owner = slab->owner);) {
        brief_lock(&owner->lock, LOCK_SHARD);
        if (slab->owner == owner)
            return owner;
        brief_unlock(&owner->lock, LOCK_SHARD);
    }
    return NULL;
}

/* Under the shard's lock. */

void small_free_idle(SmallHeap *heap, Shard *shard);
inferpool_status small_allocate(SmallHeap *heap, Shard *shard, const BlockSpec *spec,
                                Credit *credit, NewBlock *made);
/* Like small_allocate, but fails if it would take a new slab or a new page. */
bool small_take_warm(Shard *shard, const BlockSpec *spec, NewBlock *made);
/* The live block that `address` lies inside, if there is one. */
bool small_find_around(const Slab *slab, uintptr_t address, BlockInfo *block);
/* Returns whether a live block started at `address`. */
bool small_free(SmallHeap *heap, Shard *shard, Slab *slab, uintptr_t address);
/* Hands an empty slab to the depot. */
OFF_THE_WARM_PATH void small_return_slab(SmallHeap *heap, Shard *shard, Slab *empty);
/* For a size within the block's capacity. */
void small_resize(Shard *shard, Slab *slab, const BlockInfo *block, size_t size);

/* Under the locks of all shards. */

size_t small_evict(SmallHeap *heap, size_t bytes);
/* The depot's lock is held too. */
inferpool_status small_check(SmallHeap *heap, size_t *resident);

/* These two take slabs off their lists for a while, so the caller must keep pool_lock out
 * meanwhile. */

size_t small_evict_depot(SmallHeap *heap, size_t bytes);
/* Releases a little of what has outlived the window, and returns whether to call again. */
bool small_release_due(SmallHeap *heap);

/* With no lock held. */

/* Releases what a free has just left unused in this slab, unless the depot has it by now. */
bool small_evict_slab(SmallHeap *heap, Slab *slab);
/* One tick of the release thread. Returns whether some spare memory is still within the window. */
bool small_age(SmallHeap *heap);

#endif
