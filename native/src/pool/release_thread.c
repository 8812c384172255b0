#include "pool/release_thread.h"

#include "base/cancellation.h"
#include "base/futex.h"
#include "base/process.h"
#include "budget/watch.h"
#include "ledger/account.h"
#include "pool/cache.h"
#include "pool/maintenance.h"
#include "pool/outside.h"
#include "pool/publish.h"
#include "pool/registry.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define START_RETRY_GAP SECOND
#define LONGEST_SLEEP SECOND
#define WAKING_PAUSE (5 * MILLISECOND)

static struct {
    pthread_mutex_t lock;
    _Atomic uint32_t *wake_futex; /* what it sleeps on; siblings wake it too */
    pthread_t thread;
    pid_t thread_id;
    KeptFile memory_file; /* for the thread that is starting */
    bool running, suspended, woken;
    uint64_t next_start_ns;
} release_thread = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local unsigned holds;

/* The thread detaches itself, since nobody will join it and ThreadSanitizer would report that as a
 * leak. */
static void end_when_idle(void) {
    release_thread.running = false;
    account_listen(false);
    pthread_detach(pthread_self());
}

static void wake(void) {
    if (release_thread.wake_futex)
        futex_notify(release_thread.wake_futex);
}

/* Sleeps with the lock dropped. Returns false at once if a sibling is waiting for an answer. */
static bool sleep_once(uint64_t timeout_ns) {
    if (account_is_asked())
        return false;
    _Atomic uint32_t *wake_futex = release_thread.wake_futex = account_wake_futex();
    uint32_t seen = *wake_futex;
    mutex_unlock(&release_thread.lock, LOCK_RELEASE_THREAD);
    if (!account_is_asked())
        futex_wait(wake_futex, seen, timeout_ns);
    mutex_lock(&release_thread.lock, LOCK_RELEASE_THREAD);
    release_thread.wake_futex = NULL;
    return true;
}

/* Returns false when the thread is to end. After a wake-up it still sleeps for 5 ms, or a busy pool
 * would keep it from ever sleeping. */
static bool sleep_until(uint64_t deadline_ns) {
    mutex_lock(&release_thread.lock, LOCK_RELEASE_THREAD);
    while (release_thread.running) {
        uint64_t now = os_now_ns();
        if (release_thread.woken)
            deadline_ns = smaller(deadline_ns, now + WAKING_PAUSE);
        release_thread.woken = false;
        if (deadline_ns == NEVER)
            end_when_idle();
        if (now >= deadline_ns || !release_thread.running)
            break;
        deadline_ns = smaller(deadline_ns, now + LONGEST_SLEEP);
        if (!sleep_once(deadline_ns - now))
            break;
    }
    bool go_on = release_thread.running;
    mutex_unlock(&release_thread.lock, LOCK_RELEASE_THREAD);
    return go_on;
}

static void *run(void *unused) {
    release_thread.thread_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "inferpool");
    process_count_own_thread(true);
    KeptFile memory_file = release_thread.memory_file;
    process_use_memory_file(memory_file);
    outside_forget();
    uint64_t next_thread_count = 0;
    for (uint64_t next = 0; sleep_until(next);) {
        uint64_t now = os_now_ns();
        next = maintenance_all(now);
        if (now >= next_thread_count) {
            next_thread_count = now + LONGEST_SLEEP;
            next = process_has_only_own_threads() ? NEVER : next;
        }
    }
    process_close_memory_file(memory_file);
    process_count_own_thread(false);
    return unused;
}

static bool start_thread(void) {
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* for bus_guard.c: a blocked fault would end the process */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    release_thread.memory_file = process_open_memory_file();
    bool started = pthread_create(&release_thread.thread, NULL, run, NULL) == 0;
    if (!started)
        process_close_memory_file(release_thread.memory_file);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void release_thread_wake_for(inferpool_pool *pool) {
    if (!process_may_start_thread())
        return;
    KEEP_ERRNO();
    DEFER_CANCELLATION();
    bool failed_to_start = false;
    mutex_lock(&release_thread.lock, LOCK_RELEASE_THREAD);
    if (!release_thread.running && !release_thread.suspended && !holds &&
        os_now_ns() >= release_thread.next_start_ns && !process_skipped_fork_handlers()) {
        release_thread.running = start_thread();
        failed_to_start = !release_thread.running;
        account_listen(release_thread.running);
        release_thread.next_start_ns = failed_to_start ? os_now_ns() + START_RETRY_GAP : 0;
    }
    if (release_thread.running || release_thread.suspended) {
        pool->watched = true;
        pool->unwatched_bytes = 0;
    }
    if (release_thread.running) {
        release_thread.woken = true;
        wake();
    }
    mutex_unlock(&release_thread.lock, LOCK_RELEASE_THREAD);
    /* If no thread can be started, the caller drops the cache itself, once a second at most. */
    if (failed_to_start)
        pool_drop_cache(pool);
}

void release_thread_hold(void) {
    holds++;
}

void release_thread_let_go(void) {
    holds--;
}

bool release_thread_is_held(void) {
    return holds;
}

void release_thread_suspend(void) {
    mutex_lock(&release_thread.lock, LOCK_RELEASE_THREAD);
    bool was_running = release_thread.running;
    release_thread.suspended = true;
    release_thread.running = false;
    wake();
    mutex_unlock(&release_thread.lock, LOCK_RELEASE_THREAD);
    if (was_running)
        pthread_join(release_thread.thread, NULL);
    if (release_thread.thread_id)
        os_await_thread_gone(release_thread.thread_id, 20 * MILLISECOND);
    release_thread.thread_id = 0;
}

void release_thread_lock(void) {
    mutex_lock(&release_thread.lock, LOCK_RELEASE_THREAD);
}

void release_thread_unlock(void) {
    mutex_unlock(&release_thread.lock, LOCK_RELEASE_THREAD);
}

static bool is_any_pool_watched(void) {
    FOR_EACH_POOL (pool)
        if (pool->watched)
            return true;
    return false;
}

void release_thread_resume(bool in_child) {
    release_thread_lock();
    release_thread.suspended = false;
    account_listen(false);
    release_thread_unlock();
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
            release_thread_wake_for(pool);
        /* With no release thread to answer siblings later, tell them now that the cache has
         * gone. */
        if (was_watched && alone && !in_child && pool->budget.is_member)
            watch_yield(&pool->budget, true);
        if (was_watched && !in_child && *pool->publish_folder)
            pool_publish(pool);
    }
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}
