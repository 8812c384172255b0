/* The addresses of all slabs, and the empty slabs that no shard has. Callers hold `lock`,
 * except to find a slab. */
#ifndef SMALL_DEPOT_H
#define SMALL_DEPOT_H

#include "base/ranges.h"
#include "small/slab.h"

typedef struct SlabRange {
    uintptr_t start;
    size_t count;  /* slabs that fit */
    size_t opened; /* slabs that have been handed out at some time */
    size_t metadata_size;
    SlotRecord *records;
    Slab slabs[];
} SlabRange;

typedef struct Depot {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Slab *warm; /* with charged pages, the latest first */
    Slab *cold;
    atomic_size_t warm_bytes;
    /* The newest range, which is the largest, or NULL. */
    _Alignas(CACHE_LINE) _Atomic(SlabRange *) newest;
    Ranges ranges; /* each one's metadata is a SlabRange */
} Depot;

void depot_destroy(Depot *depot);
/* NULL if the system refuses. */
Slab *depot_take(Depot *depot);
void depot_give(Depot *depot, Slab *empty);

/* A quicker depot_slab_at, which looks only in the newest range. */
static inline Slab *depot_newest_slab_at(const Depot *depot, uintptr_t address) {
    SlabRange *range = atomic_load_explicit(&depot->newest, memory_order_acquire);
    size_t index = range ? (address - range->start) >> SLAB_SHIFT : 0;
    return range && index < range->count ? &range->slabs[index] : NULL;
}

static inline Slab *depot_slab_at(const Depot *depot, uintptr_t address) {
    int slot = ranges_find(&depot->ranges, address);
    if (slot < 0)
        return NULL;
    SlabRange *range = depot->ranges.metadata[slot];
    return &range->slabs[(address - range->start) >> SLAB_SHIFT];
}

#endif
