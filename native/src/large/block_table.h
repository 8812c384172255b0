/* The heap's record of its blocks: the look-up table and the counters. */
#ifndef LARGE_BLOCK_TABLE_H
#define LARGE_BLOCK_TABLE_H

#include "large/heap.h"

void large_show_live(const LargeHeap *heap);
void large_count(LargeHeap *heap, const Extent *block);
void large_list(LargeHeap *heap, Extent *block);
void large_unlist(LargeHeap *heap, const Extent *block);
/* Frees a block that the memory checkers already know to be free. */
void large_remove(LargeHeap *heap, Extent *block);
/* The block, live or idle, that starts at `address`, or NULL. */
Extent *large_find(const LargeHeap *heap, uintptr_t address);
/* The block that holds `address`, or NULL. It is slow, and meant for error messages. */
const Extent *large_find_around(const LargeHeap *heap, uintptr_t address);

/* These two need no lock for the address of a live block. */

static inline const Region *large_region_of(const LargeHeap *heap, uintptr_t address) {
    int slot = ranges_find(&heap->frames.ranges, address);
    return slot < 0 ? NULL : heap->frames.ranges.metadata[slot];
}

/* The only block that can start at `address`, or NULL. */
static inline Extent *large_block_near(const LargeHeap *heap, uintptr_t address) {
    const Region *region = large_region_of(heap, address);
    return region ? *region_block_at(region, address) : NULL;
}

#endif
