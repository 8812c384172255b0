/* Whether a lane frees large blocks so fast that the time of the calls counts. Only then is it
 * worth some memory to serve them from the shelf. A model's layers are far slower than that. */
#ifndef LARGE_PACE_H
#define LARGE_PACE_H

#include <stddef.h>
#include <stdint.h>

typedef struct Pace {
    uint64_t frees, freed_bytes; /* onto the shelf, since the last miss */
    uint64_t ahead_until_ns;     /* each free puts this off a little, and time catches up with it */
    uint64_t missed_at_ns;
    size_t usual_size;
} Pace;

/* For a request that the shelf could not serve. Returns the size below which
 * requests are hurried, or 0. */
size_t pace_note_miss(Pace *pace);
/* After such a request has waited for the kernel. That time is not the program's. */
void pace_note_delay(Pace *pace);

#endif
