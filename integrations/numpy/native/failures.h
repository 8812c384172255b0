/* The latest failed requests. A handler can only return NULL to NumPy, so this is what later ties
 * a MemoryError to a refusal. */
#ifndef INFERPOOL_NUMPY_FAILURES_H
#define INFERPOOL_NUMPY_FAILURES_H

#include <stdbool.h>
#include <stddef.h>

/* `refusal` is the pool's message, or NULL for any other failure. Takes the GIL. */
void failures_record(size_t size, const char *refusal);

/* The rest need the GIL held. */

/* If this thread's latest failure was a refusal of `size` bytes, forgets it and returns its
 * message, which is valid while the GIL stays held. Else NULL. */
const char *failures_claim(size_t size);
/* Whether the latest failure on this line of this Python frame was a refusal. */
bool failures_refused_at(const void *frame, const void *code, int line);

#endif
