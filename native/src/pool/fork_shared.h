/* Blocks that a fork has left in two processes. Under the large heap's lock. */
#ifndef POOL_FORK_SHARED_H
#define POOL_FORK_SHARED_H

#include "pool/pool.h"

/* With all of the pool's locks. */
void fork_shared_before_fork(inferpool_pool *pool);
void fork_shared_after_fork_in_child(inferpool_pool *pool);

static inline bool fork_shared_includes(const inferpool_pool *pool, const Extent *block) {
    return block->forks != pool->large.forks && pool->budget.is_member;
}

/* Frees a block that a fork shares, and releases its frames. If they were cached, their next use
 * would copy them without any charge. */
void fork_shared_free(inferpool_pool *pool, Extent *block);

#endif
