/* The heap of large blocks. Callers hold its lock. Failures set no message, and
 * INFERPOOL_ERROR_LIMIT means that the credit, whose need is then set, is too small. */
#ifndef LARGE_LARGE_H
#define LARGE_LARGE_H

#include "large/backing.h"
#include "large/listing.h"
#include "large/release.h"
#include "large/shelves.h"
#include "large/site.h"

void large_init(LargeHeap *heap, Budget *budget);
void large_lock(LargeHeap *heap);
void large_unlock(LargeHeap *heap);

/* With `shelve`, the block may go on the calling thread's shelf. */
inferpool_status large_allocate(LargeHeap *heap, const BlockRequest *request, BackingStyle style,
                                bool shelve, BlockGrant *grant);
/* For a block that is on no shelf, as with large_resize. */
void large_free(LargeHeap *heap, Extent *block);
/* In place or by moving pages. INFERPOOL_ERROR_NO_MEMORY means that it takes a copy. */
inferpool_status large_resize(LargeHeap *heap, Extent *block, size_t size, BackingStyle style,
                              BlockGrant *grant);
inferpool_status large_preallocate(LargeHeap *heap, Credit *credit);
inferpool_status large_check(LargeHeap *heap);

/* With no lock held. */

/* One tick of the reaper. Returns whether some spare memory is still within the window. */
bool large_tick(LargeHeap *heap);
/* Releases cached frames, and lets other threads in between. Returns how many bytes. */
size_t large_shed_gently(LargeHeap *heap, size_t bytes);

static inline bool large_owns(const LargeHeap *heap, uintptr_t address) {
    const Ranges *ranges = &heap->frames.ranges;
    return ranges_find(ranges, address) >= 0 &&
           !(peek(&ranges->lost_count) && ranges_lost_within(ranges, address, 1));
}

#endif
