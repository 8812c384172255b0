/* The heap's record of its blocks: the look-up table and the counters. */
#ifndef LARGE_LISTING_H
#define LARGE_LISTING_H

#include "large/heap.h"

void large_list(LargeHeap *heap, Extent *block);
void large_unlist(LargeHeap *heap, const Extent *block);
/* Frees a block that the memory checkers already know to be free. */
void large_remove(LargeHeap *heap, Extent *block);
/* The block, live or idle, that starts at `address`, or NULL. */
Extent *large_find(const LargeHeap *heap, uintptr_t address);
/* The same for any address inside it. Slow: for error messages. */
const Extent *large_find_around(const LargeHeap *heap, uintptr_t address);

#endif
