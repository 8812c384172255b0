/* The thread that samples memory while the pool is idle. Call with the recorder's lock free. */
#ifndef TRACE_SAMPLER_H
#define TRACE_SAMPLER_H

#include <stdbool.h>
#include <stdint.h>

#define SAMPLE_INTERVAL UINT64_C(25000000)

/* Calls `tick`, which returns the nanoseconds until its next call: under a second, or 0 for never.
 * Does nothing if that is under way. */
void sampler_start(uint64_t (*tick)(void));
/* Ends the thread, and makes sampler_start wait until sampler_allow. */
void sampler_forbid(void);
void sampler_allow(void);
/* Whether another thread is waiting for the sampler to end. A long tick should then give up. */
bool sampler_is_stopping(void);

#endif
