/* Surveying the process as often as it can afford. Call with no lock held. */
#ifndef TRACE_SURVEYOR_H
#define TRACE_SURVEYOR_H

#include "base/process.h"
#include "trace/format.h"

/* For a new file. After each piece of work the surveyor rests for `thrift` times as long. */
void surveyor_reset(unsigned thrift);
/* For the sampler, at each tick. Returns whether a survey was due and is in `survey`. */
bool surveyor_tick(Overlap overlap, const void *pool, Survey *survey);
/* For any thread, due or not. */
bool surveyor_look_now(Overlap overlap, const void *pool, Survey *survey);
/* Python's arenas have grown or shrunk by so much. */
void surveyor_count_python(int64_t bytes);

#endif
