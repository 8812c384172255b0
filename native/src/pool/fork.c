/* A fork happens with every lock held, so that the child starts from a consistent state. */
#include "base/cancellation.h"
#include "pool/reaper.h"
#include "trace.h"

static void before_fork(void) {
    DEFER_CANCELLATION();
    pthread_mutex_lock(&setup_lock);
    trace_before_fork();
    reaper_suspend();
    pthread_mutex_lock(&registry_lock);
    for (inferpool_pool *pool = registered_pools; pool; pool = pool->next) {
        pool_lock(pool);
        pthread_mutex_lock(&pool->small.depot.lock);
        frames_before_fork(&pool->large.frames);
    }
    reaper_lock();
}

static void after_fork(bool in_child) {
    DEFER_CANCELLATION();
    reaper_unlock();
    for (inferpool_pool *pool = registered_pools; pool; pool = pool->next) {
        frames_after_fork(&pool->large.frames, in_child);
        pthread_mutex_unlock(&pool->small.depot.lock);
        if (in_child) {
            shelves_after_fork_in_child(&pool->large);
            small_shed(&pool->small, SIZE_MAX);
            pool->large.prealloc_due = pool->large.frames.prealloc > 0;
        }
        pool_unlock(pool);
    }
    pthread_mutex_unlock(&registry_lock);
    reaper_resume(in_child);
    trace_after_fork(in_child);
    pthread_mutex_unlock(&setup_lock);
}

static void after_fork_in_parent(void) {
    after_fork(false);
}

static void after_fork_in_child(void) {
    after_fork(true);
}

/* On loading, so that no fork can find the set-up lock held and no handlers. */
__attribute__((constructor)) static void install_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
