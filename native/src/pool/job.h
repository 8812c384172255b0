/* A request for memory on its way through the budget and a heap. Calls hold no lock. */
#ifndef POOL_JOB_H
#define POOL_JOB_H

#include "pool/pool.h"

typedef struct Job Job;

/* Runs under the lock of the job's heap. */
typedef inferpool_status (*Attempt)(inferpool_pool *pool, Job *job);

struct Job {
    BlockRequest request;
    Policy policy;
    uintptr_t resized; /* the block whose size is to change */
    bool shrinks;
    Shard *shard; /* for a small block, else NULL */
    Credit credit;
    BlockGrant grant;
};

/* Checks the options, and turns away what no limit could allow. */
inferpool_status job_begin(inferpool_pool *pool, Job *job, unsigned options);
/* Charges and places, making room if the budget asks for it. A refusal sets the message. */
inferpool_status job_carry_out(inferpool_pool *pool, Job *job, Attempt attempt);
/* Counts a refusal, or sets the message for a failure of the system. */
inferpool_status job_report_failure(inferpool_pool *pool, const Job *job, inferpool_status status);

static inline BackingStyle job_backing(const inferpool_pool *pool, Job *job) {
    /* A cap below one frame would have each partly used frame broken up as soon as it is filled. */
    return (BackingStyle){.credit = &job->credit,
                          .frugal = peek(&pool->cache_cap) < machine.frame,
                          .huge = job->request.huge};
}

#endif
