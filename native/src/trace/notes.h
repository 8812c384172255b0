/* What gives events their meaning: names, each written once, and samples of memory.
 * The caller holds the recorder's lock. */
#ifndef TRACE_NOTES_H
#define TRACE_NOTES_H

#include "budget/cgroup.h"
#include "trace/format.h"
#include "trace/source.h"

/* Forgets what has been written. Call for a new file. */
void notes_reset(void);
/* Writes the names and settings again for a new segment of a ring, which must be readable once
 * earlier ones are overwritten. */
void notes_repeat(void);

/* The number of a line of source, or 0 if there are too many. */
uint32_t note_site(const char *line, size_t length, bool of_mark);
void note_tag(inferpool_tag tag);
void note_sample(const TraceSource *source);
void note_survey(const Survey *survey);
void note_room(CgroupRoom room);
/* Samples if memory may be at a peak that the next sample would miss. Call before a free. */
void note_possible_peak(const TraceSource *source);
/* Samples unless that was done within 5 ms. Call between requests, so that even a short run shows a
 * trend. */
void note_sample_if_stale(const TraceSource *source);
void note_growth(size_t bytes);
/* The limit, the settings that the report explains, and the kernel's peak, where they changed. */
void note_bounds(const TraceSource *source);
/* The kernel's peak alone, which needs none of the pool's locks. */
void note_high_water(void);

#endif
