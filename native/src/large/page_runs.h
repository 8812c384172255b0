/* Moving runs of pages, for a heap so near its limit that it has no whole frame to spare. Without
 * this it would release pages in one place and fault them in another, on every request. */
#ifndef LARGE_PAGE_RUNS_H
#define LARGE_PAGE_RUNS_H

#include "large/frames.h"

/* Backs these pages of a split frame as far as it can, with spare ones where the credit does not
 * reach. Returns false if some of their addresses were lost. */
bool runs_back_pages(Frames *frames, Region *region, size_t index, BitRun pages, Credit *credit);
/* Whether a frame is in so many pieces that one fault of a huge page beats moving them. */
bool runs_are_fragmented(const Frame *frame);
/* Makes a frame that holds no data absent, and one mapping. Returns false if it was lost. */
bool runs_reset_frame(Frames *frames, Region *region, size_t index, Credit *credit);
/* If part of a frame was lost, marks those pages as used for good, so that the frame is never moved
 * or released as a whole. Call once the span is vacant. */
void runs_fence_off_loss(const Frames *frames, Span span);

#endif
