/* What the process's memory is made of, from the kernel's list of its mappings. */
#ifndef TRACE_SURVEY_H
#define TRACE_SURVEY_H

#include "base/process.h"
#include "trace/format.h"

typedef struct SurveyCost {
    uint64_t total_ns;
    uint64_t longest_ns; /* in one read, during which the program's mmap and munmap may wait */
} SurveyCost;

/* Adds the kernel's figures to `survey`. It takes milliseconds, holds no lock and allocates
 * nothing. Returns false if the list cannot be read, or as soon as `is_cancelled` says so. */
bool survey_mappings(Overlap overlap, const void *pool, bool (*is_cancelled)(void), Survey *survey,
                     SurveyCost *cost);

#endif
