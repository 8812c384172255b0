/* Evicting the cache when the process grows outside the pools. */
#ifndef POOL_OUTSIDE_H
#define POOL_OUTSIDE_H

#include "pool/pool.h"

/* A cache of less is not worth watching the process for. */
#define OUTSIDE_TOLERANCE_MIN ((size_t)16 << 20)

/* For the release thread, under the registry's lock. Returns when to call again, or NEVER. */
uint64_t outside_poll(uint64_t now);
/* Forgets earlier readings of the process. Call when the release thread starts. */
void outside_forget(void);

/* After a pool has grown: whether the release thread must be woken, since its next tick may be too
 * late. */
static inline bool outside_needs_polling(inferpool_pool *pool) {
    return peek(&pool->budget.charged) >= OUTSIDE_TOLERANCE_MIN && pool->needs_release_thread &&
           !pool->polled && !atomic_exchange(&pool->polled, true);
}

#endif
