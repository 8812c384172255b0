/* Which fresh frames get huge pages. One write makes all of a huge page resident, so a block that
 * is written sparsely must not have them. Under the large heap's lock. */
#ifndef LARGE_HUGE_H
#define LARGE_HUGE_H

#include "large/frames.h"

typedef enum HugePolicy {
    HUGE_FEW,        /* a few, on loan */
    HUGE_WHOLE_SPAN, /* on loan too, but enough for the whole span */
    HUGE_ALL         /* all, with no loan */
} HugePolicy;

/* For the frames of a span that are marked `newborn`. */
void huge_pages_assign(Frames *frames, Span span, HugePolicy policy);

#endif
