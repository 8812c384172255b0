#include "pool/reaper.h"

#include "base/cancellation.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEVER UINT64_MAX
#define MILLISECOND UINT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define CONTAINER_POLL (100 * MILLISECOND)
/* Trimming libc walks its whole heap, so it is done once a second at most. */
#define LIBC_TRIM_GAP SECOND
#define START_RETRY_GAP SECOND
#define LONGEST_SLEEP SECOND
#define PUBLISH_GAP (250 * MILLISECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    pid_t thread_id;
    bool running, suspended, woken;
    uint64_t next_start_ns;
} reaper = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Returns whether there is still a cache to give back if the container fills up. */
static bool yield_to_container(inferpool_pool *pool) {
    bool tight = pool_container_is_tight(pool);
    pool_lock(pool);
    if (tight)
        pool_shed(pool, SIZE_MAX, true);
    const Frames *frames = &pool->large.frames;
    bool cached = (frames->resident > frames->prealloc && frames_cached_count(frames)) ||
                  peek(&pool->small.depot.warm_bytes);
    pool_unlock(pool);
    return cached && !tight;
}

/* Returns when to come again, given `next` for all else. */
static uint64_t publish(inferpool_pool *pool, uint64_t now, uint64_t next) {
    if (now >= pool->next_publish_ns) {
        pool_publish(pool);
        pool->next_publish_ns = now + PUBLISH_GAP;
        /* Only a pool that is no longer watched tells the reaper of its next change. */
        if (next == NEVER)
            return NEVER;
    }
    return smaller(next, pool->next_publish_ns);
}

/* Returns when to come again. `trim_libc` is set once the program seems to have let go of
 * memory, since runtimes keep weights and buffers in libc's heap too. */
static uint64_t visit(inferpool_pool *pool, uint64_t now, bool *trim_libc) {
    uint64_t window = pool->settings.release_after_ns, next = NEVER;
    /* Cleared first: a free that the scan below misses finds it clear, and wakes the reaper. */
    if (!atomic_exchange(&pool->watched, false))
        return NEVER;
    size_t resident = pool->budget.resident;
    if (window != UNBOUNDED && window != 0) {
        next = pool->next_tick_ns;
        if (now >= next) {
            pool->next_tick_ns = now + larger(window / TICKS_PER_WINDOW, MILLISECOND);
            bool waiting = large_tick(&pool->large);
            waiting |= small_tick(&pool->small);
            next = waiting ? pool->next_tick_ns : NEVER;
            /* Or else ticks and publications, out of step, would keep each other going. */
            if (!waiting)
                pool->next_publish_ns = now;
        }
    }
    if (pool->settings.limit_auto && yield_to_container(pool))
        next = smaller(next, now + CONTAINER_POLL);
    if (*pool->publish_folder)
        next = publish(pool, now, next);
    *trim_libc |= pool->budget.resident < resident;
    if (next != NEVER)
        pool->watched = true;
    return next;
}

static uint64_t visit_all(uint64_t now, bool *trim_libc) {
    uint64_t next = NEVER;
    pthread_mutex_lock(&registry_lock);
    for (inferpool_pool *pool = registered_pools; pool; pool = pool->next)
        next = smaller(next, visit(pool, now, trim_libc));
    pthread_mutex_unlock(&registry_lock);
    return next;
}

/* Nobody may ever come to join it, and ThreadSanitizer would report that in the host. */
static void end_unasked(void) {
    reaper.running = false;
    pthread_cond_destroy(&reaper.changed);
    pthread_detach(pthread_self());
}

/* Returns false when the thread is to end. A wake-up is followed by a pause, or else a busy
 * pool, which wakes the reaper during each visit, would keep it from ever sleeping. */
static bool sleep_until(uint64_t deadline_ns) {
    pthread_mutex_lock(&reaper.lock);
    while (reaper.running) {
        uint64_t now = os_now_ns();
        if (reaper.woken)
            deadline_ns = smaller(deadline_ns, now + CONTAINER_POLL / 4);
        reaper.woken = false;
        if (deadline_ns == NEVER)
            end_unasked();
        if (now >= deadline_ns || !reaper.running)
            break;
        deadline_ns = smaller(deadline_ns, now + LONGEST_SLEEP);
        struct timespec deadline = {(time_t)(deadline_ns / SECOND), (long)(deadline_ns % SECOND)};
        pthread_cond_timedwait(&reaper.changed, &reaper.lock, &deadline);
    }
    bool go_on = reaper.running;
    pthread_mutex_unlock(&reaper.lock);
    return go_on;
}

static void *reap(void *unused) {
    reaper.thread_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "inferpool");
    bool trim_libc = false;
    uint64_t next_libc_trim = 0, next_head_count = 0;
    for (uint64_t next = 0; sleep_until(next);) {
        uint64_t now = os_now_ns();
        next = visit_all(now, &trim_libc);
        if (trim_libc && now >= next_libc_trim) {
            os_trim_libc();
            trim_libc = false;
            next_libc_trim = now + LIBC_TRIM_GAP;
        }
        next = trim_libc ? smaller(next, next_libc_trim) : next;
        /* A program ends with its last thread, and this one must not be that. */
        if (now >= next_head_count) {
            next_head_count = now + LONGEST_SLEEP;
            next = machine_is_last_thread() ? NEVER : next;
        }
    }
    return unused;
}

static bool start_thread(void) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&reaper.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&reaper.thread, NULL, reap, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void release_now(inferpool_pool *pool) {
    pool_lock(pool);
    frames_shed_cached(&pool->large.frames, SIZE_MAX, pool->large.frames.prealloc);
    small_shed(&pool->small, SIZE_MAX);
    pool_unlock(pool);
}

void reaper_wake_for(inferpool_pool *pool) {
    DEFER_CANCELLATION();
    bool failed_to_start = false;
    pthread_mutex_lock(&reaper.lock);
    if (!reaper.running && !reaper.suspended && os_now_ns() >= reaper.next_start_ns) {
        reaper.running = start_thread();
        failed_to_start = !reaper.running;
        reaper.next_start_ns = failed_to_start ? os_now_ns() + START_RETRY_GAP : 0;
    }
    if (reaper.running || reaper.suspended)
        pool->watched = true;
    if (reaper.running) {
        reaper.woken = true;
        pthread_cond_signal(&reaper.changed);
    }
    pthread_mutex_unlock(&reaper.lock);
    /* With no thread to be had, callers give the cache back themselves now and then. */
    if (failed_to_start)
        release_now(pool);
}

void reaper_suspend(void) {
    pthread_mutex_lock(&reaper.lock);
    bool was_running = reaper.running;
    reaper.suspended = true;
    reaper.running = false;
    if (was_running)
        pthread_cond_signal(&reaper.changed);
    pthread_mutex_unlock(&reaper.lock);
    if (was_running) {
        pthread_join(reaper.thread, NULL);
        pthread_cond_destroy(&reaper.changed);
    }
    if (reaper.thread_id)
        os_await_thread_gone(reaper.thread_id, 20 * MILLISECOND);
    reaper.thread_id = 0;
}

void reaper_lock(void) {
    pthread_mutex_lock(&reaper.lock);
}

void reaper_unlock(void) {
    pthread_mutex_unlock(&reaper.lock);
}

void reaper_resume(bool in_child) {
    reaper_lock();
    reaper.suspended = false;
    reaper_unlock();
    /* Python counts threads just after a fork, and warns if there are two. So a program with no
     * thread of its own gets none from the pool until its next free, and its cache goes now. */
    bool alone = in_child || machine_thread_count() == 1;
    pthread_mutex_lock(&registry_lock);
    for (inferpool_pool *pool = registered_pools; pool; pool = pool->next) {
        bool was_watched = atomic_exchange(&pool->watched, false);
        if (was_watched && alone)
            release_now(pool);
        else if (was_watched)
            reaper_wake_for(pool);
        if (was_watched && !in_child && *pool->publish_folder)
            pool_publish(pool);
    }
    pthread_mutex_unlock(&registry_lock);
}
