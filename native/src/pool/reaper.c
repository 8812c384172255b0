#include "pool/reaper.h"

#include "base/cancellation.h"
#include "base/futex.h"
#include "base/process.h"
#include "budget/watch.h"
#include "ledger/account.h"
#include "pool/cache.h"
#include "pool/outside.h"
#include "pool/publish.h"
#include "pool/registry.h"
#include "pool/upkeep.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define START_RETRY_GAP SECOND
#define LONGEST_SLEEP SECOND
#define WAKING_PAUSE (5 * MILLISECOND)

static struct {
    pthread_mutex_t lock;
    _Atomic uint32_t *doorbell; /* that it sleeps on, and that siblings ring too */
    pthread_t thread;
    pid_t thread_id;
    bool running, suspended, woken;
    uint64_t next_start_ns;
} reaper = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local unsigned holds;

/* Nobody may ever come to join it, and ThreadSanitizer would report that in the host. */
static void end_unasked(void) {
    reaper.running = false;
    account_listen(false);
    pthread_detach(pthread_self());
}

static void ring(void) {
    if (reaper.doorbell)
        futex_ring(reaper.doorbell);
}

/* Under the lock, which it lets go of meanwhile. Returns at once if a sibling has asked. */
static bool doze(uint64_t patience_ns) {
    if (account_is_asked())
        return false;
    _Atomic uint32_t *doorbell = reaper.doorbell = account_doorbell();
    uint32_t seen = *doorbell;
    mutex_unlock(&reaper.lock, LOCK_REAPER);
    if (!account_is_asked())
        futex_wait(doorbell, seen, patience_ns);
    mutex_lock(&reaper.lock, LOCK_REAPER);
    reaper.doorbell = NULL;
    return true;
}

/* Returns false when the thread is to end. A wake-up is followed by a pause, or else a busy
 * pool, which wakes the reaper during each visit, would keep it from ever sleeping. */
static bool sleep_until(uint64_t deadline_ns) {
    mutex_lock(&reaper.lock, LOCK_REAPER);
    while (reaper.running) {
        uint64_t now = os_now_ns();
        if (reaper.woken)
            deadline_ns = smaller(deadline_ns, now + WAKING_PAUSE);
        reaper.woken = false;
        if (deadline_ns == NEVER)
            end_unasked();
        if (now >= deadline_ns || !reaper.running)
            break;
        deadline_ns = smaller(deadline_ns, now + LONGEST_SLEEP);
        if (!doze(deadline_ns - now))
            break;
    }
    bool go_on = reaper.running;
    mutex_unlock(&reaper.lock, LOCK_REAPER);
    return go_on;
}

static void *reap(void *unused) {
    reaper.thread_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "inferpool");
    process_count_own_thread(true);
    outside_forget();
    uint64_t next_head_count = 0;
    for (uint64_t next = 0; sleep_until(next);) {
        uint64_t now = os_now_ns();
        next = upkeep_all(now);
        if (now >= next_head_count) {
            next_head_count = now + LONGEST_SLEEP;
            next = process_has_only_own_threads() ? NEVER : next;
        }
    }
    process_count_own_thread(false);
    return unused;
}

static bool start_thread(void) {
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* for the guard: a blocked fault would end the process */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&reaper.thread, NULL, reap, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void reaper_wake_for(inferpool_pool *pool) {
    DEFER_CANCELLATION();
    bool failed_to_start = false;
    mutex_lock(&reaper.lock, LOCK_REAPER);
    if (!reaper.running && !reaper.suspended && !holds && os_now_ns() >= reaper.next_start_ns &&
        !process_is_unannounced_child()) {
        reaper.running = start_thread();
        failed_to_start = !reaper.running;
        account_listen(reaper.running);
        reaper.next_start_ns = failed_to_start ? os_now_ns() + START_RETRY_GAP : 0;
    }
    if (reaper.running || reaper.suspended) {
        pool->watched = true;
        pool->unwatched_bytes = 0;
    }
    if (reaper.running) {
        reaper.woken = true;
        ring();
    }
    mutex_unlock(&reaper.lock, LOCK_REAPER);
    /* With no thread to be had, callers give the cache back themselves now and then. */
    if (failed_to_start)
        pool_drop_cache(pool);
}

void reaper_hold(void) {
    holds++;
}

void reaper_let_go(void) {
    holds--;
}

bool reaper_is_held(void) {
    return holds;
}

void reaper_suspend(void) {
    mutex_lock(&reaper.lock, LOCK_REAPER);
    bool was_running = reaper.running;
    reaper.suspended = true;
    reaper.running = false;
    ring();
    mutex_unlock(&reaper.lock, LOCK_REAPER);
    if (was_running)
        pthread_join(reaper.thread, NULL);
    if (reaper.thread_id)
        os_await_thread_gone(reaper.thread_id, 20 * MILLISECOND);
    reaper.thread_id = 0;
}

void reaper_lock(void) {
    mutex_lock(&reaper.lock, LOCK_REAPER);
}

void reaper_unlock(void) {
    mutex_unlock(&reaper.lock, LOCK_REAPER);
}

static bool is_any_pool_watched(void) {
    FOR_EACH_POOL (pool)
        if (pool->watched)
            return true;
    return false;
}

void reaper_resume(bool in_child) {
    reaper_lock();
    reaper.suspended = false;
    account_listen(false);
    reaper_unlock();
    /* Python counts threads just after a fork, and warns if there are two. So a program with no
     * thread of its own gets none from the pool until its next free, and its cache goes now. */
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    bool alone = in_child || (is_any_pool_watched() && process_thread_count() == 1);
    FOR_EACH_POOL (pool) {
        bool was_watched = atomic_exchange(&pool->watched, false);
        pool->polled = false;
        if (was_watched && alone)
            pool_drop_cache(pool);
        else if (was_watched)
            reaper_wake_for(pool);
        /* With no thread, nobody could tell siblings later that the unwritten cache has gone. */
        if (was_watched && alone && !in_child && pool->budget.is_member)
            watch_yield(&pool->budget, true);
        if (was_watched && !in_child && *pool->publish_folder)
            pool_publish(pool);
    }
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}
