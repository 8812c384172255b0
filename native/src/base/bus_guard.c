#include "base/bus_guard.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

typedef struct Range {
    atomic_uintptr_t start;
    atomic_size_t size;
    atomic_bool tripped;
} Range;

static Range ranges[GUARDED_COUNT];
static struct sigaction previous;

static bool absorb(const siginfo_t *info) {
    for (Range *range = ranges; info->si_code > 0 && range < ranges + GUARDED_COUNT; range++) {
        if ((uintptr_t)info->si_addr - range->start >= range->size)
            continue;
        range->tripped = true;
        return mmap((void *)range->start, range->size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool absorbed = absorb(info);
    errno = saved_errno;
    if (absorbed)
        return;
    if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else {
        sigaction(number, &previous, NULL);
        (void)raise(number);
    }
}

void bus_guard_watch(Guarded which, void *start, size_t size) {
    static atomic_flag installed = ATOMIC_FLAG_INIT;
    if (start && !atomic_flag_test_and_set(&installed)) {
        struct sigaction action = {.sa_sigaction = on_bus_error,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGBUS, &action, &previous);
    }
    ranges[which].size = 0;
    ranges[which].start = (uintptr_t)start;
    ranges[which].size = size;
    ranges[which].tripped = false;
}

bool bus_guard_tripped(Guarded which) {
    return atomic_load_explicit(&ranges[which].tripped, memory_order_relaxed);
}
