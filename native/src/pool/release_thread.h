/* The one background thread, which releases what has gone unused for `release_after`.
 * It exists only while some pool has something to release. */
#ifndef POOL_RELEASE_THREAD_H
#define POOL_RELEASE_THREAD_H

#include "pool/pool.h"

OFF_THE_WARM_PATH void release_thread_wake_for(inferpool_pool *pool);

/* Has the release thread visit the pool. Call with no lock held, after memory may have become
 * unused. */
static inline void release_thread_watch(inferpool_pool *pool) {
    if (!atomic_load_explicit(&pool->watched, memory_order_relaxed) &&
        atomic_load_explicit(&pool->needs_release_thread, memory_order_relaxed) &&
        peek(&pool->peak_live) >= peek(&pool->unwatched_bytes))
        release_thread_wake_for(pool);
}

/* Between these two, nothing that the calling thread does starts the release thread. */
void release_thread_hold(void);
void release_thread_let_go(void);
bool release_thread_is_held(void);

/* Ends the thread, and lets none start until release_thread_resume. Under the set-up lock. */
void release_thread_suspend(void);
/* Around the fork itself, after all other locks. */
void release_thread_lock(void);
void release_thread_unlock(void);
void release_thread_resume(bool in_child);

#endif
