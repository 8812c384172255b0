/* The heap's side of the shelves. Under its `blocks` lock at least. */
#ifndef LARGE_SHELVES_H
#define LARGE_SHELVES_H

#include "large/heap.h"

/* An idle block for a request that the shelf could not pay for by itself, or NULL. */
Extent *shelf_reuse(LargeHeap *heap, size_t lane, size_t size, inferpool_tag tag);
/* Once for each request that no idle block fits. */
void shelf_note_miss(LargeHeap *heap, size_t lane);
/* Before it is placed: frees the lane's idle blocks, unless that is hurried and `may_hurry`.
 * Returns the capacity to give the request. */
size_t shelf_make_way(LargeHeap *heap, size_t lane, size_t size, bool may_hurry);
/* Whether more is idle in the lane than the heap may grow for. */
bool shelf_holds_too_much(LargeHeap *heap, size_t lane);
/* Lets a new block be put on the lane's shelf when it is freed. */
void shelf_stock(LargeHeap *heap, size_t lane, Extent *block);
/* Keeps a block from going onto a shelf. Returns false, and leaves it, if it is idle on one. */
bool shelf_withdraw(LargeHeap *heap, Extent *block);
/* Those of all lanes, or of all that are not hurried. */
void shelves_free_idle(LargeHeap *heap, bool hurried_too);
/* Brings the heap's live bytes up to date. */
void shelves_settle(LargeHeap *heap);
/* Frees all idle blocks, closes the shelves, and brings all of `usage` up to date. */
void shelves_clear(LargeHeap *heap);
void shelves_after_fork_in_child(LargeHeap *heap);

/* With no lock held: live bytes, of which idle blocks are no part. */
size_t large_live(const LargeHeap *heap);

#endif
