/* The addresses of all slabs, and the empty slabs that no shard has. Callers hold `lock`,
 * except for depot_slab_at. */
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
    _Alignas(CACHE_LINE) Ranges ranges; /* each one's metadata is a SlabRange */
} Depot;

void depot_destroy(Depot *depot);
/* NULL if the system refuses. */
Slab *depot_take(Depot *depot);
void depot_give(Depot *depot, Slab *empty);
/* Releases `bytes` or a little more, from slabs that have been idle for `idle_ticks`. */
size_t depot_release(Depot *depot, Budget *budget, size_t bytes, size_t idle_ticks);

static inline Slab *depot_slab_at(const Depot *depot, uintptr_t address) {
    int slot = ranges_find(&depot->ranges, address);
    if (slot < 0)
        return NULL;
    SlabRange *range = depot->ranges.metadata[slot];
    return &range->slabs[(address - range->start) >> SLAB_SHIFT];
}

#endif
