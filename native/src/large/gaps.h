/* Gaps: the unused pages that share a frame with long-lived blocks, such as a model's weights.
 * They cannot move, and the temporaries that best fit sends there would keep them resident for
 * good. So they are released, and closed to placement until the block beside them goes. */
#ifndef LARGE_GAPS_H
#define LARGE_GAPS_H

#include "large/heap.h"

typedef struct GapCursor {
    size_t size;
    uintptr_t start;
} GapCursor;

/* One tick of the reaper. Returns whether it is time to close gaps. */
bool gaps_age(LargeHeap *heap);
/* Closes and releases one gap, with no block idle. Returns whether to call again. */
bool gaps_close_next(LargeHeap *heap, GapCursor *cursor);
/* Before a block is freed or resized: opens the gaps that it keeps. */
void gaps_reopen(LargeHeap *heap, const Extent *block);
/* After that: opens the next block's gap, for this one to grow into. */
void gaps_make_room(LargeHeap *heap, const Extent *block);

#endif
