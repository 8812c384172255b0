/* What each kind of request has been seen to need. The caller holds the queue's lock. */
#ifndef ADMISSION_NEEDS_H
#define ADMISSION_NEEDS_H

#include "inferpool_requests.h"

typedef inferpool_private_request_spec RequestSpec;

typedef struct Estimate {
    size_t bytes;
    bool is_known; /* whether any request of the kind has been measured */
    bool is_guess; /* whether the measurements are too far off to rely on */
    size_t least;  /* the most that a request no larger than it has needed */
} Estimate;

Estimate needs_estimate(const RequestSpec *spec);
/* Records that the request needed between `least` and `most` bytes. `most` is SIZE_MAX if it did
 * not get all that it asked for. */
void needs_learn(const RequestSpec *spec, size_t least, size_t most);
/* Changes whenever an estimate may have changed. */
uint64_t needs_revision(void);

#endif
