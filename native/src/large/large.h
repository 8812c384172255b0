/* The heap of large blocks. Failures set no message, and
 * INFERPOOL_ERROR_LIMIT means that the credit, whose need is then set, is too small. */
#ifndef LARGE_LARGE_H
#define LARGE_LARGE_H

#include "large/backing.h"
#include "large/block_table.h"
#include "large/fit.h"
#include "large/free_lists.h"
#include "large/release.h"

void large_init(LargeHeap *heap, Budget *budget);

static inline void large_lock_blocks(LargeHeap *heap) {
    locks_take_blocks(&heap->frames.locks);
}

static inline void large_unlock_blocks(LargeHeap *heap) {
    locks_drop_blocks(&heap->frames.locks);
}

/* Takes both locks, and keeps them during system calls: nothing changes until large_unlock. */
static inline void large_lock(LargeHeap *heap) {
    locks_take_frames(&heap->frames.locks, false);
    large_lock_blocks(heap);
}

/* Takes both locks, but lets other threads place and free blocks during a move or a release. */
static inline void large_lock_yielding(LargeHeap *heap) {
    locks_take_frames(&heap->frames.locks, true);
    large_lock_blocks(heap);
}

static inline void large_unlock(LargeHeap *heap) {
    large_unlock_blocks(heap);
    locks_drop_frames(&heap->frames.locks);
}

/* Under the `blocks` lock at least. */

/* Allocates from resident memory. Fails if that would take new memory, a move or another system
 * call. */
bool large_allocate_warm(LargeHeap *heap, const BlockSpec *spec, bool reusable, NewBlock *made);
/* Whether freeing the block takes system calls, and so both locks. */
bool large_free_resets(const LargeHeap *heap, const Extent *block);
/* Frees a live block, after free_list_unenrol. */
void large_free(LargeHeap *heap, Extent *block);

/* Under both locks. */

inferpool_status large_allocate(LargeHeap *heap, const BlockSpec *spec, BackingStyle style,
                                bool reusable, NewBlock *made);
/* In place or by moving pages. INFERPOOL_ERROR_NO_MEMORY means that the caller must copy, and
 * INFERPOOL_ERROR_ARGUMENT that no live block is at `start`. */
inferpool_status large_resize(LargeHeap *heap, uintptr_t start, size_t size, BackingStyle style,
                              NewBlock *made);
inferpool_status large_preallocate(LargeHeap *heap, Credit *credit);
inferpool_status large_check(LargeHeap *heap);

/* With no lock held. */

/* One tick of the release thread. Returns whether some spare memory is still within the window. */
bool large_tick(LargeHeap *heap);
/* Takes the locks for promotion_look. Returns whether to call again. */
bool large_promote(LargeHeap *heap);
/* Releases cached frames, and returns how many bytes. */
size_t large_evict(LargeHeap *heap, size_t bytes);
/* Takes the locks for frames_evict_for_unwritten. */
void large_evict_for_unwritten(LargeHeap *heap);
/* Like large_evict, but in steps, between which other threads can get frames. */
size_t large_evict_in_steps(LargeHeap *heap, size_t bytes);

static inline bool large_owns(const LargeHeap *heap, uintptr_t address) {
    const Ranges *ranges = &heap->frames.ranges;
    return ranges_find(ranges, address) >= 0 &&
           !(peek(&ranges->lost_count) && ranges_lost_within(ranges, address, 1));
}

#endif
