/* The heap's side of the shelves. */
#ifndef LARGE_SHELVES_H
#define LARGE_SHELVES_H

#include "large/heap.h"

void shelf_stock(LargeHeap *heap, size_t lane, Extent *block);
/* Takes a block off its shelf, if it is on one. Returns false, and leaves it, if it is idle. */
bool shelf_withdraw(Extent *block);
bool shelf_has_idle(const Extent *block);
void shelf_free_idle(LargeHeap *heap, size_t lane);
void shelves_free_idle(LargeHeap *heap);
/* Also forgets the lent blocks, and brings `usage` up to date. */
void shelves_clear(LargeHeap *heap);
void shelves_after_fork_in_child(LargeHeap *heap);

/* With no lock held: live bytes, of which idle blocks are no part. */
size_t large_live(const LargeHeap *heap);

#endif
