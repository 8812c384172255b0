/* Putting memory behind addresses. Under the large heap's lock. */
#ifndef LARGE_BACKING_H
#define LARGE_BACKING_H

#include "large/frames.h"

typedef struct BackingStyle {
    Credit *credit; /* pays for new memory */
    bool by_page;   /* charge partly covered frames by the page */
    bool fresh;     /* take zero pages from the kernel rather than warm frames */
    bool dense;     /* the block is expected to be written all over */
    bool huge;      /* give every fresh frame a huge page */
} BackingStyle;

typedef enum BackingResult {
    BACKING_DONE,
    BACKING_SHORT, /* the credit is too small */
    BACKING_LOST   /* part of the span can never be used again */
} BackingResult;

static inline bool credit_is_ample(const Credit *credit, size_t bytes) {
    return credit->left >= bytes + 2 * machine.frame;
}

/* Whether the credit could be enough for `bytes` more of blocks. Call before placing, since that
 * makes addresses writable, and mlockall and RLIMIT_DATA count those. */
bool frames_may_afford(const Frames *frames, Credit *credit, size_t bytes);
/* Whether this vacant span is backed already, so that occupying it takes no system call. */
bool frames_are_ready(Span span, bool fresh);
/* Occupies a span and puts memory behind it, or leaves it vacant. */
BackingResult frames_claim(Frames *frames, Span span, BackingStyle style);
/* Faults in absent frames, lowest first, until `prealloc` bytes are resident. */
bool frames_preallocate(Frames *frames, Credit *credit);

#endif
