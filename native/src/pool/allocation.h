/* A request for memory on its way through the budget and a heap. Calls hold no lock. */
#ifndef POOL_ALLOCATION_H
#define POOL_ALLOCATION_H

#include "pool/pool.h"

typedef struct Allocation Allocation;

/* Runs under the lock of the job's heap. */
typedef inferpool_status (*Attempt)(inferpool_pool *pool, Allocation *allocation);

struct Allocation {
    BlockSpec spec;
    Policy policy;
    uintptr_t resized; /* the block whose size is to change */
    bool shrinks;
    Shard *shard; /* for a small block, else NULL */
    Credit credit;
    NewBlock made;
};

/* Checks the options, and turns away what no limit could allow. */
inferpool_status allocation_begin(inferpool_pool *pool, Allocation *allocation, unsigned options);
/* Charges and places, making room if the budget asks for it. A refusal sets the message. */
inferpool_status allocation_carry_out(inferpool_pool *pool, Allocation *allocation,
                                      Attempt attempt);
/* Counts a refusal, or sets the message for a failure of the system. */
inferpool_status allocation_report_failure(inferpool_pool *pool, const Allocation *allocation,
                                           inferpool_status status);

static inline BackingStyle allocation_backing(const inferpool_pool *pool, Allocation *allocation) {
    /* A cap below one frame would have each partly used frame broken up as soon as it is filled. */
    return (BackingStyle){.credit = &allocation->credit,
                          .by_page = peek(&pool->cache_cap) < machine.frame,
                          .huge = allocation->spec.huge};
}

#endif
