/* The one background thread, which releases what has gone unused for `release_after`.
 * It exists only while some pool has something to release. */
#ifndef POOL_REAPER_H
#define POOL_REAPER_H

#include "pool/pool.h"

OFF_THE_WARM_PATH void reaper_wake_for(inferpool_pool *pool);

/* Call with no lock held, after memory may have become unused. */
static inline void reaper_watch(inferpool_pool *pool) {
    if (!atomic_load_explicit(&pool->watched, memory_order_relaxed) &&
        atomic_load_explicit(&pool->needs_reaper, memory_order_relaxed) &&
        peek(&pool->peak_live) >= peek(&pool->unwatched_bytes))
        reaper_wake_for(pool);
}

/* In between, nothing that the calling thread does starts the reaper. */
void reaper_hold(void);
void reaper_let_go(void);
bool reaper_is_held(void);

/* Ends the thread, and lets none start until reaper_resume. Under the set-up lock. */
void reaper_suspend(void);
/* Around the fork itself, after all other locks. */
void reaper_lock(void);
void reaper_unlock(void);
void reaper_resume(bool in_child);

#endif
