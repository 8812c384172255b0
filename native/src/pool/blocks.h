/* Allocating and freeing, where warm.c cannot. Calls hold no lock. */
#ifndef POOL_BLOCKS_H
#define POOL_BLOCKS_H

#include "pool/allocation.h"

OFF_THE_WARM_PATH inferpool_status pool_allocate(inferpool_pool *pool, size_t size,
                                                 size_t alignment, inferpool_tag tag,
                                                 unsigned options, void **block, size_t *capacity);
/* The same for a job that has begun. A failure is left to the caller to report. */
inferpool_status pool_obtain(inferpool_pool *pool, Allocation *allocation);
/* Returns whether a live block started at `address`. */
OFF_THE_WARM_PATH bool pool_free_large(inferpool_pool *pool, uintptr_t address);

#endif
