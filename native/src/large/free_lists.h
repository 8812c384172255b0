/* The heap's side of the free lists. Under its `blocks` lock at least. */
#ifndef LARGE_FREE_LISTS_H
#define LARGE_FREE_LISTS_H

#include "large/heap.h"

/* Like free_list_take, for when that fails because the heap's live bytes must rise. Returns an idle
 * block or NULL. */
Extent *free_list_reuse(LargeHeap *heap, size_t shard_index, size_t size, inferpool_tag tag);
/* Lets a new block be put on the shard's free list when it is freed. */
void free_list_enrol(LargeHeap *heap, size_t shard_index, Extent *block);
/* Keeps a live block from going onto a free list. Returns false, and changes nothing, if it is idle
 * on one already. */
bool free_list_unenrol(LargeHeap *heap, Extent *block);
/* These two turn idle blocks into holes. */
void free_list_free_idle(LargeHeap *heap, FreeList *list);
void free_lists_free_idle(LargeHeap *heap);
/* Brings the heap's live bytes up to date. */
void free_lists_settle(LargeHeap *heap);
/* Frees all idle blocks, closes the free lists, and brings all of `usage` up to date. */
void free_lists_clear(LargeHeap *heap);
void free_lists_after_fork_in_child(LargeHeap *heap);

/* With no lock held: live bytes, of which idle blocks are no part. */
size_t large_live(const LargeHeap *heap);

#endif
