#include "base/futex.h"

#include "base/os.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t timeout_ns) {
    struct timespec patience = {(time_t)(timeout_ns / SECOND), (long)(timeout_ns % SECOND)};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &patience, NULL, 0);
}

void futex_notify(_Atomic uint32_t *word) {
    (*word)++;
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
