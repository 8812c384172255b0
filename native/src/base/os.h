/* Every system call that the core makes on memory. Functions return whether they succeeded. */
#ifndef BASE_OS_H
#define BASE_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Address space that cannot be touched yet, or 0. A writable reservation would be faulted in
 * whole by mlockall, count against RLIMIT_DATA and fill core files. */
uintptr_t os_reserve(size_t size, size_t alignment);
bool os_make_writable(uintptr_t start, size_t size);
/* Zeroed memory for metadata, resident only where it is touched, or NULL. */
void *os_map(size_t size);
void os_unmap(uintptr_t start, size_t size);

bool os_advise_huge(uintptr_t start, size_t size, bool huge);
/* Gives pages back at once, so that dashboards see it. Fails on locked memory. */
bool os_release(uintptr_t start, size_t size);
/* Breaks up the huge page around an unused page. Releasing part of an unbroken one lowers the
 * resident size but not what the cgroup is charged. */
void os_split_huge_page(uintptr_t unused_page);
void os_populate(uintptr_t start, size_t size);
bool os_wipe_on_fork(uintptr_t start, size_t size, bool wipe);
/* How much of a frame is in memory; what cannot be asked counts as not. */
size_t os_resident_bytes(uintptr_t start, size_t size);

typedef enum OsOutcome {
    OS_DONE,
    OS_FAILED, /* the target is still ours, writable and empty */
    OS_LOST    /* the target may now be someone else's mapping: never touch it again */
} OsOutcome;

/* Moves the pages of one mapping, and leaves `from` mapped and empty. */
OsOutcome os_move(uintptr_t from, uintptr_t to, size_t size, bool huge);
bool os_can_move(size_t page);
/* Replaces the mappings of an empty range with one, which merges with its neighbours. */
OsOutcome os_map_afresh(uintptr_t start, size_t size, bool huge);

/* Reads up to `size` - 1 bytes and ends them with a NUL. */
bool os_read_file(const char *path, char *text, size_t size);
uint64_t os_now_ns(void);
/* The kernel goes on counting a thread for a moment after it has ended. */
void os_await_thread_gone(pid_t thread_id, uint64_t patience_ns);
void os_trim_libc(void);

#endif
