#include "trace/sampler.h"

#include "base/cancellation.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/process.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LONGEST_EXIT (25 * MILLISECOND)
#define THREAD_COUNT_GAP SECOND

static struct {
    pthread_mutex_t lock;
    bool started;
    pthread_t thread;
    pid_t thread_id;
    atomic_int stopping; /* the thread sleeps on it */
    uint64_t (*tick)(void);
} sampler = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void *sample(void *unused) {
    sampler.thread_id = (pid_t)syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "inferpool-trace");
    process_count_own_thread(true);
    uint64_t next_thread_count = os_now_ns() + THREAD_COUNT_GAP;
    for (uint64_t rest_ns = SAMPLE_INTERVAL; rest_ns;) {
        const struct timespec rest = {0, (long)rest_ns};
        process_note_own_activity();
        syscall(SYS_futex, &sampler.stopping, FUTEX_WAIT_PRIVATE, 0, &rest, NULL, 0);
        rest_ns = sampler.stopping ? 0 : sampler.tick();
        if (rest_ns && os_now_ns() >= next_thread_count) {
            next_thread_count = os_now_ns() + THREAD_COUNT_GAP;
            rest_ns = process_has_only_own_threads() ? 0 : rest_ns;
        }
    }
    process_count_own_thread(false);
    return unused;
}

void sampler_start(uint64_t (*tick)(void)) {
    mutex_lock(&sampler.lock, LOCK_SAMPLER);
    if (!sampler.started) {
        /* The program's signals are for its own threads; SIGBUS must reach the guard. */
        sigset_t blocked, before;
        sigfillset(&blocked);
        sigdelset(&blocked, SIGBUS);
        pthread_sigmask(SIG_SETMASK, &blocked, &before);
        sampler.tick = tick;
        sampler.stopping = 0;
        sampler.started = pthread_create(&sampler.thread, NULL, sample, NULL) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    mutex_unlock(&sampler.lock, LOCK_SAMPLER);
}

void sampler_forbid(void) {
    DEFER_CANCELLATION();
    mutex_lock(&sampler.lock, LOCK_SAMPLER);
    if (!sampler.started)
        return;
    sampler.stopping = 1;
    syscall(SYS_futex, &sampler.stopping, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    pthread_join(sampler.thread, NULL);
    sampler.started = false;
    os_await_thread_gone(sampler.thread_id, LONGEST_EXIT);
}

void sampler_allow(void) {
    mutex_unlock(&sampler.lock, LOCK_SAMPLER);
}

bool sampler_is_stopping(void) {
    return sampler.stopping;
}
