/* Runs the primitives of one op. _job.py makes jobs, and explains their slots. */
#ifndef ONEDNN_JOB_H
#define ONEDNN_JOB_H

#include "inferpool.h"

enum { OPERANDS = 4, GIVEN_SLOTS = 10 };

typedef struct job job;

/* Needs no GIL. Returns oneDNN's status, or the pool's negated. */
int job_run(const job *work, inferpool_pool *pool, size_t repeats, void *const given[GIVEN_SLOTS]);

#endif
