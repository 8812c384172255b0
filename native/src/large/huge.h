/* Which fresh frames get huge pages. One write makes all of a huge page resident, so a block that
 * is written sparsely must not have them. Under the large heap's lock. */
#ifndef LARGE_HUGE_H
#define LARGE_HUGE_H

#include "large/frames.h"

typedef enum HugeTerms {
    HUGE_LENT,    /* a few, on loan */
    HUGE_TRUSTED, /* on loan too, but enough for the whole span */
    HUGE_ASKED    /* all, with no loan */
} HugeTerms;

/* For the frames of a span that are marked `newborn`. */
void huge_pages_deal(Frames *frames, Span span, HugeTerms terms);

#endif
