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

/* Frees such a block and gives its frames back. As cache they would be copied on their next use,
 * with no charge to show for it. */
void fork_shared_free(inferpool_pool *pool, Extent *block);

#endif
