/* Which fresh frames get huge pages. One write makes all of a huge page resident, so a block that
 * is written sparsely must not have them. Under the large heap's lock. */
#ifndef LARGE_HUGE_H
#define LARGE_HUGE_H

#include "large/frames.h"

typedef enum HugePolicy {
    HUGE_FEW,        /* up to 32 MiB unconfirmed */
    HUGE_WHOLE_SPAN, /* the same, or the span's size if that is more */
    HUGE_ALL         /* every frame, with no check */
} HugePolicy;

/* Gives huge or small pages to the frames of a span that are marked `needs_advice`. */
void huge_pages_assign(Frames *frames, Span span, HugePolicy policy);

#endif
