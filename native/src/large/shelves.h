/* The heap's side of the shelves. Under its `blocks` lock at least. */
#ifndef LARGE_SHELVES_H
#define LARGE_SHELVES_H

#include "large/heap.h"

/* An idle block for a request that the shelf could not pay for by itself, or NULL. */
Extent *shelf_reuse(LargeHeap *heap, size_t lane, size_t size, inferpool_tag tag);
/* Lets a new block be put on the lane's shelf when it is freed. */
void shelf_stock(LargeHeap *heap, size_t lane, Extent *block);
/* Keeps a block from going onto a shelf. Returns false, and leaves it, if it is idle on one. */
bool shelf_withdraw(LargeHeap *heap, Extent *block);
/* These two turn idle blocks into holes. */
void shelf_free_idle(LargeHeap *heap, Shelf *shelf);
void shelves_free_idle(LargeHeap *heap);
/* Brings the heap's live bytes up to date. */
void shelves_settle(LargeHeap *heap);
/* Frees all idle blocks, closes the shelves, and brings all of `usage` up to date. */
void shelves_clear(LargeHeap *heap);
void shelves_after_fork_in_child(LargeHeap *heap);

/* With no lock held: live bytes, of which idle blocks are no part. */
size_t large_live(const LargeHeap *heap);

#endif
