#include "trace/bus_guard.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

static atomic_uintptr_t guarded_start;
static atomic_size_t guarded_size;
static atomic_bool tripped;
static struct sigaction previous;

static bool absorb(const siginfo_t *info) {
    if (info->si_code <= 0 || (uintptr_t)info->si_addr - guarded_start >= guarded_size)
        return false;
    tripped = true;
    return mmap((void *)guarded_start, guarded_size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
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

void bus_guard_watch(void *start, size_t size) {
    static atomic_flag installed = ATOMIC_FLAG_INIT;
    if (start && !atomic_flag_test_and_set(&installed)) {
        struct sigaction action = {.sa_sigaction = on_bus_error,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGBUS, &action, &previous);
    }
    guarded_size = 0;
    guarded_start = (uintptr_t)start;
    guarded_size = size;
    tripped = false;
}

bool bus_guard_tripped(void) {
    return atomic_load_explicit(&tripped, memory_order_relaxed);
}
