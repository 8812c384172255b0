/* A fork happens with every lock held, so that the child starts from a consistent state. */
#include "admission/admission.h"
#include "base/cancellation.h"
#include "base/process.h"
#include "budget/membership.h"
#include "inferpool_host.h"
#include "pool/fork_shared.h"
#include "pool/interruptions.h"
#include "pool/libc_trim.h"
#include "pool/registry.h"
#include "pool/release_thread.h"
#include "pool/stats_page.h"

/* Counts this thread's forks that a signal handler has begun inside malloc. The handlers take no
 * locks for those. */
static _Thread_local unsigned unguarded_forks;

static void before_fork(void) {
    if (inferpool_private_malloc_before_fork && !inferpool_private_malloc_before_fork()) {
        unguarded_forks++;
        return;
    }
    DEFER_CANCELLATION();
    libc_trim_on_growth(0, 0);
    mutex_lock(&setup_lock, LOCK_SETUP);
    trace_before_fork();
    release_thread_suspend();
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    spill_pause();
    FOR_EACH_POOL (pool)
        spill_before_fork(&pool->spill);
    admission_before_fork();
    /* Each kind of lock is taken for all pools before the next kind, which keeps the lock order. */
    FOR_EACH_POOL (pool) {
        budget_lock(&pool->budget);
        membership_prepare_fork(&pool->budget);
    }
    FOR_EACH_POOL (pool)
        locks_take_frames(&pool->large.frames.locks, false);
    FOR_EACH_POOL (pool) {
        large_lock_blocks(&pool->large);
        free_lists_clear(&pool->large);
        frames_before_fork(&pool->large.frames);
    }
    FOR_EACH_POOL (pool)
        small_lock_shards(&pool->small);
    FOR_EACH_POOL (pool)
        mutex_lock(&pool->small.depot.lock, LOCK_DEPOT);
    FOR_EACH_POOL (pool)
        fork_shared_before_fork(pool);
    release_thread_lock();
    membership_before_fork();
}

static void after_fork(bool in_child) {
    if (unguarded_forks) {
        unguarded_forks--;
        return;
    }
    DEFER_CANCELLATION();
    if (in_child) {
        process_note_id();
        stats_page_after_fork_in_child();
    }
    membership_after_fork(in_child);
    release_thread_unlock();
    FOR_EACH_POOL (pool)
        mutex_unlock(&pool->small.depot.lock, LOCK_DEPOT);
    FOR_EACH_POOL (pool) {
        /* The child tells the ledger nothing until it has dropped its cache. */
        bool is_member = pool->budget.is_member;
        pool->budget.is_member = is_member && !in_child;
        frames_after_fork(&pool->large.frames, in_child);
        if (in_child) {
            free_lists_after_fork_in_child(&pool->large);
            small_evict(&pool->small, SIZE_MAX);
            pool->making_room = 0;
            pool->large.prealloc_due = pool->large.frames.prealloc > 0;
        }
        pool->budget.is_member = is_member;
        if (in_child)
            fork_shared_after_fork_in_child(pool);
        pool_unlock(pool);
        budget_unlock(&pool->budget);
    }
    admission_after_fork(in_child);
    FOR_EACH_POOL (pool)
        spill_after_fork(&pool->spill, in_child);
    spill_resume();
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
    release_thread_resume(in_child);
    trace_after_fork(in_child);
    mutex_unlock(&setup_lock, LOCK_SETUP);
    if (inferpool_private_malloc_after_fork)
        inferpool_private_malloc_after_fork(in_child);
}

static void after_fork_in_parent(void) {
    after_fork(false);
}

static void after_fork_in_child(void) {
    after_fork(true);
}

/* Registered when the library is loaded, so that no fork can happen with the set-up lock held and
 * no handlers. */
__attribute__((constructor)) void inferpool_private_guard_forks(void) {
    static atomic_flag guarded = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&guarded))
        return;
    process_note_id();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

bool inferpool_private_stop_threads(void) {
    KEEP_ERRNO();
    DEFER_CANCELLATION();
    if (process_skipped_fork_handlers())
        return false;
    mutex_lock(&setup_lock, LOCK_SETUP);
    trace_before_fork();
    release_thread_suspend();
    return true;
}

void inferpool_private_resume_threads(void) {
    KEEP_ERRNO();
    DEFER_CANCELLATION();
    release_thread_resume(false);
    trace_after_fork(false);
    mutex_unlock(&setup_lock, LOCK_SETUP);
}
