/* Surveying the process as often as it can afford. Call with no lock held. */
#ifndef TRACE_SURVEY_SCHEDULE_H
#define TRACE_SURVEY_SCHEDULE_H

#include "base/process.h"
#include "trace/format.h"

/* For a new file. After each piece of work the surveyor rests for `thrift` times as long. */
void survey_schedule_reset(unsigned rest_multiple);
/* For the sampler, at each tick. Returns whether a survey was due and is in `survey`. */
bool survey_schedule_tick(Overlap overlap, const void *pool, Survey *survey);
/* For any thread, due or not. It takes no lock of libc's, whose figures are the latest counted. */
bool survey_schedule_look_now(Overlap overlap, const void *pool, Survey *survey);

#endif
