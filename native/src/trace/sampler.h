/* The thread that samples memory while the pool is idle. Call with the recorder's lock free. */
#ifndef TRACE_SAMPLER_H
#define TRACE_SAMPLER_H

#include <stdbool.h>

/* Calls `tick` now and then until it returns false. Does nothing if that is under way. */
void sampler_start(bool (*tick)(void));
/* Ends the thread, and makes sampler_start wait until sampler_allow. */
void sampler_forbid(void);
void sampler_allow(void);
/* For a tick that takes long: someone is waiting for the thread to end. */
bool sampler_is_stopping(void);

#endif
