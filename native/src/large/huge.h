/* Which fresh frames get huge pages. One write makes all of a huge page resident, so a block that
 * is written sparsely must not have them. Under the large heap's lock. */
#ifndef LARGE_HUGE_H
#define LARGE_HUGE_H

#include "large/frames.h"

/* For the frames of a span that are marked `newborn`. With `asked`, all of them get one. */
void huge_pages_deal(Frames *frames, Span span, bool asked);

#endif
