#include "base/futex.h"

#include "base/os.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t patience_ns) {
    struct timespec patience = {(time_t)(patience_ns / SECOND), (long)(patience_ns % SECOND)};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &patience, NULL, 0);
}

void futex_ring(_Atomic uint32_t *word) {
    (*word)++;
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
