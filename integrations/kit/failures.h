/* The latest failed allocations. Some runtimes take only NULL for an answer, so this is what later
 * ties their out-of-memory error to a refusal. */
#ifndef INFERPOOL_KIT_FAILURES_H
#define INFERPOOL_KIT_FAILURES_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KIT_MESSAGE_BYTES = 512 };

/* A line of a Python frame. The pointers are only compared: a reference would keep the frame's
 * arrays alive, just when memory is short. */
typedef struct kit_place {
    const void *frame;
    const void *code;
    int line;
} kit_place;

/* Call right after a failed allocation, before another call can replace the pool's error message.
 * `place` may be NULL. */
void kit_record_failure(inferpool_status status, size_t size, const kit_place *place);

/* Each of these three returns true for a refusal, and then puts its text in `message`. */

/* If this thread's latest failure was of `size` bytes, forgets it. */
bool kit_claim_refusal(size_t size, char message[KIT_MESSAGE_BYTES]);
/* Whether the latest failure at this place was a refusal. */
bool kit_refused_at(kit_place place, char message[KIT_MESSAGE_BYTES]);
/* Whether a size in this range was refused. */
bool kit_refused_between(size_t least, size_t most, char message[KIT_MESSAGE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
