/* Deciding when to survey the process, so that it costs a bounded share of the time. Call with no
 * lock held. */
#ifndef TRACE_SURVEY_SCHEDULE_H
#define TRACE_SURVEY_SCHEDULE_H

#include "base/process.h"
#include "trace/format.h"

/* For a new file. After each piece of work there is a rest of `rest_multiple` times as long. */
void survey_schedule_reset(unsigned rest_multiple);
/* For the sampler, at each tick. Returns whether a survey was due and is in `survey`. */
bool survey_schedule_tick(Overlap overlap, const void *pool, Survey *survey);
/* Surveys at once, on any thread. It takes no lock of libc's, and uses the latest count of that
 * heap. */
bool survey_schedule_look_now(Overlap overlap, const void *pool, Survey *survey);

#endif
