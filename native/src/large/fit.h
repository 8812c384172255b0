/* Choosing where a block goes, and reserving addresses when none are left.
 *
 * Blocks start on a page and are packed. Starting each on a frame costs up to a third more memory
 * where sizes alternate, and staggering them within a page changes no request's time. */
#ifndef LARGE_FIT_H
#define LARGE_FIT_H

#include "large/heap.h"

typedef struct FitSpec {
    size_t size;
    size_t alignment, phase; /* the start is `phase` past a multiple of `alignment` */
} FitSpec;

/* Places a block on writable addresses, with no memory behind it yet. NULL if there are none. */
Extent *large_place(LargeHeap *heap, FitSpec fit);
/* Places a block and occupies its span, if that takes no system call. Otherwise NULL. */
Extent *large_place_warm(LargeHeap *heap, FitSpec fit, bool fresh);
bool large_has_warm_hole(const LargeHeap *heap, FitSpec fit);
bool large_addresses_are_scarce(void);
bool large_add_region(LargeHeap *heap, size_t needed);
/* Call after a release. Merges the mappings of absent frames, and under `ulimit -v` or `-d` gives
 * back unused addresses. */
void large_tidy(LargeHeap *heap);
/* Under `ulimit -v` or `-d`, gives up the cache and its addresses, or the program's next malloc
 * could fail for want of them. */
void large_yield_to_rlimits(LargeHeap *heap);
/* Gives back all memory and addresses of a heap with no blocks, which stays usable. */
void large_clear(LargeHeap *heap);

#endif
