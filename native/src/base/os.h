/* Every system call that the core makes on memory. Functions return whether they succeeded. */
#ifndef BASE_OS_H
#define BASE_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MILLISECOND UINT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* Address space that cannot be touched yet, or 0. A writable reservation would be faulted in
 * whole by mlockall, count against RLIMIT_DATA and fill core files. */
uintptr_t os_reserve(size_t size, size_t alignment);
bool os_make_writable(uintptr_t start, size_t size);
void os_make_inaccessible(uintptr_t start, size_t size);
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
/* Gives this process its own copy of pages that a fork shares, where the kernel can. */
void os_unshare(uintptr_t start, size_t size);
bool os_wipe_on_fork(uintptr_t start, size_t size, bool wipe);
bool os_is_locked(uintptr_t start, size_t size);
/* Call only if os_is_locked: a seccomp filter may forbid munlock to a program that never locks
 * memory. */
void os_unlock(uintptr_t start, size_t size);
/* Undoes mprotect, and the advice that changes what a fork, a core file or a swap does. */
void os_reset_attributes(uintptr_t start, size_t size);
/* Whether the word at `address` differs from `value`. Returns false, and does not crash, if the
 * block's owner has made it unreadable. */
bool os_word_differs(uintptr_t address, uint32_t value);

typedef enum OsOutcome {
    OS_DONE,
    OS_FAILED, /* the target is still ours: writable, empty, and without huge pages */
    OS_LOST    /* the target may now be someone else's mapping: never touch it again */
} OsOutcome;

/* Moves the pages of one mapping, and leaves `from` mapped and empty. */
OsOutcome os_move(uintptr_t from, uintptr_t to, size_t size);
bool os_can_move(size_t page);
/* Replaces the mappings of an empty range with one, which merges with its neighbours. */
OsOutcome os_map_afresh(uintptr_t start, size_t size);

/* These two return 0 on failure. The second's mapping is copy-on-write, and cannot be touched until
 * os_make_writable. */
uintptr_t os_map_shared_file(int descriptor, size_t size);
uintptr_t os_reserve_private_file(int descriptor, size_t offset, size_t size);
/* Has the kernel read ahead in these pages of a file, and drop them before others in use. */
void os_advise_used_once(uintptr_t start, size_t size);
/* Moves a whole mapping over another, in one step. */
bool os_replace_mapping(uintptr_t target, uintptr_t source, size_t size);

/* Reads up to `size` - 1 bytes and ends them with a NUL. */
bool os_read_file(const char *path, char *text, size_t size);

/* Reads a file by the line. It avoids stdio, whose locks a thread that is allocating may hold. */
typedef struct Lines Lines;
/* NULL if the file cannot be read. The caller defers cancellation until it has closed it. */
Lines *os_open_lines(const char *path);
/* Returns the next line without its newline, or NULL after the last. A very long line is cut
 * short. */
char *os_next_line(Lines *lines);
void os_close_lines(Lines *lines);

/* Descriptors that the core keeps start here: above those that programs and scripts count on, and
 * below 64, from which the kernel must enlarge its table. */
#define LOWEST_KEPT_DESCRIPTOR 47
/* Moves a descriptor to LOWEST_KEPT_DESCRIPTOR or above, if it can. Returns -1 for -1, or if only
 * 0, 1 or 2 is to be had. */
int os_move_descriptor_aside(int descriptor);

uint64_t os_clock_ns(clockid_t clock);
uint64_t os_now_ns(void);
/* Waits until the kernel no longer counts a thread, which it does for a moment after a join. */
void os_await_thread_gone(pid_t thread_id, uint64_t timeout_ns);

/* These two hold each of libc's heap locks for as long as they work on it. */

typedef struct LibcHeap {
    size_t free_chunks, free_bytes, used_bytes;
    size_t separate_bytes; /* in blocks that are mapped one by one */
} LibcHeap;

void os_trim_libc(void);
LibcHeap os_walk_libc_heap(void);

#endif
