#include "base/brief_lock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SPINS 100
/* Unlocking has no fence, so it can miss a thread that is just going to sleep. That thread looks
 * again after this long. */
#define LONGEST_SLEEP_NS 1000000

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_for(BriefLock *lock) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (!atomic_load_explicit(&lock->held, memory_order_relaxed) &&
            !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire))
            return true;
        relax();
    }
    return false;
}

void brief_lock_wait(BriefLock *lock) {
    int callers_errno = errno;
    while (!spin_for(lock)) {
        lock->has_sleeper = true;
        syscall(SYS_futex, &lock->held, FUTEX_WAIT_PRIVATE, 1,
                &(struct timespec){.tv_nsec = LONGEST_SLEEP_NS}, NULL, 0);
    }
    errno = callers_errno;
}

void brief_lock_wake(BriefLock *lock) {
    lock->has_sleeper = false;
    syscall(SYS_futex, &lock->held, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
