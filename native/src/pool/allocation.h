/* One allocation that no idle block could serve. Call these with no lock held. */
#ifndef POOL_ALLOCATION_H
#define POOL_ALLOCATION_H

#include "pool/pool.h"

/* The whole path, for the public calls. */
OFF_THE_WARM_PATH inferpool_status pool_allocate(inferpool_pool *pool, size_t size,
                                                 size_t alignment, inferpool_tag tag,
                                                 unsigned options, void **block, size_t *capacity);

/* Its parts, for reallocation. */

/* Checks the options, and turns away a size that no machine could hold. */
inferpool_status allocation_begin(inferpool_pool *pool, Allocation *allocation, unsigned options);
/* Makes a new block: reuse, charge, place, back, record. */
inferpool_status allocation_make_block(inferpool_pool *pool, Allocation *allocation);
/* Only the middle three of those steps, which also resize a large block. */
inferpool_status allocation_place_or_wait(inferpool_pool *pool, Allocation *allocation);
/* Counts a refusal, or sets the message for a failure of the system. Returns `status`. */
inferpool_status allocation_report_failure(inferpool_pool *pool, const Allocation *allocation,
                                           inferpool_status status);

#endif
