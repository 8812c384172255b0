/* Blocks that a fork has left in two processes. Under the large heap's lock. */
#ifndef POOL_HERITAGE_H
#define POOL_HERITAGE_H

#include "pool/pool.h"

/* With all of the pool's locks. */
void heritage_before_fork(inferpool_pool *pool);
void heritage_after_fork_in_child(inferpool_pool *pool);

static inline bool heritage_includes(const inferpool_pool *pool, const Extent *block) {
    return block->forks != pool->large.forks && pool->budget.is_member;
}

/* Frees such a block and gives its frames back. As cache they would be copied on their next use,
 * with no charge to show for it. */
void heritage_free(inferpool_pool *pool, Extent *block);

#endif
