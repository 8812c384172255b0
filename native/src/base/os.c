#include "base/os.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Older C libraries lack these; a kernel that lacks them refuses the call. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#ifndef MADV_COLD
#define MADV_COLD 20
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define WRITABLE (PROT_READ | PROT_WRITE)

static uintptr_t map_file(uintptr_t start, size_t size, int protection, int flags, int descriptor,
                          size_t offset) {
    /* Not through libc, where memory profilers would take a reservation for an allocation. */
    long mapped = syscall(SYS_mmap, start, size, (long)protection, (long)(flags | MAP_NORESERVE),
                          (long)descriptor, offset);
    return mapped == -1 ? 0 : (uintptr_t)mapped;
}

static uintptr_t map(uintptr_t start, size_t size, int protection, int flags) {
    return map_file(start, size, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool advise(uintptr_t start, size_t size, int advice) {
    return madvise((void *)start, size, advice) == 0;
}

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A hint for mmap, from half this library's address downwards. That is below the program's heap and
 * libraries, so a count of the pool's pages need read only the start of /proc/self/smaps. */
static uintptr_t next_low_address(size_t size) {
    static atomic_size_t handed_out;
    uintptr_t top = (uintptr_t)&handed_out / 2;
    return top - (atomic_fetch_add(&handed_out, size) + size) % (top / 2 + 1);
}

uintptr_t os_reserve(size_t size, size_t alignment) {
    /* Valgrind refuses a hint that is not aligned. */
    uintptr_t hint = next_low_address(size + 2 * alignment) & ~(uintptr_t)(alignment - 1);
    uintptr_t mapped = map(hint, size + alignment, PROT_NONE, 0);
    if (!mapped)
        return 0;
    uintptr_t start = round_up(mapped, alignment);
    os_unmap(mapped, start - mapped);
    os_unmap(start + size, mapped + alignment - start);
    return start;
}

bool os_make_writable(uintptr_t start, size_t size) {
    return mprotect((void *)start, size, WRITABLE) == 0;
}

void os_make_inaccessible(uintptr_t start, size_t size) {
    mprotect((void *)start, size, PROT_NONE);
}

void *os_map(size_t size) {
    uintptr_t start = map(0, size, WRITABLE, 0);
    if (start)
        os_advise_huge(start, size, false);
    return (void *)start;
}

void os_unmap(uintptr_t start, size_t size) {
    /* Unmapping fails when it would split a mapping at the count limit; keep just the addresses. */
    if (size && munmap((void *)start, size) != 0)
        os_release(start, size);
}

bool os_advise_huge(uintptr_t start, size_t size, bool huge) {
    /* EINVAL: this kernel has no huge pages to turn off. */
    return advise(start, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE) ||
           (!huge && errno == EINVAL);
}

bool os_release(uintptr_t start, size_t size) {
    return advise(start, size, MADV_DONTNEED);
}

void os_split_huge_page(uintptr_t unused_page) {
    advise(unused_page, page_size(), MADV_COLD);
}

void os_populate(uintptr_t start, size_t size) {
    /* The advice only saves time. The loop is needed too, since old kernels refuse the advice and
     * emulators ignore it. */
    advise(start, size, MADV_POPULATE_WRITE);
    for (size_t offset = 0, page = page_size(); offset < size; offset += page)
        *(volatile char *)(start + offset) = 0;
}

void os_unshare(uintptr_t start, size_t size) {
    advise(start, size, MADV_POPULATE_WRITE);
}

bool os_wipe_on_fork(uintptr_t start, size_t size, bool wipe) {
    return advise(start, size, wipe ? MADV_WIPEONFORK : MADV_KEEPONFORK);
}

bool os_is_locked(uintptr_t start, size_t size) {
    DEFER_CANCELLATION();
    return msync((void *)start, size, MS_ASYNC | MS_INVALIDATE) != 0 && errno == EBUSY;
}

void os_unlock(uintptr_t start, size_t size) {
    munlock((void *)start, size);
}

void os_reset_attributes(uintptr_t start, size_t size) {
    static const int ordinary[] = {MADV_DOFORK, MADV_KEEPONFORK, MADV_DODUMP, MADV_NORMAL};
    os_make_writable(start, size);
    for (size_t i = 0; i < sizeof ordinary / sizeof *ordinary; i++)
        advise(start, size, ordinary[i]);
}

/* A futex compares a word, and with no waiter to wake or move does nothing else. */
bool os_word_differs(uintptr_t address, uint32_t value) {
    return syscall(SYS_futex, address, (long)FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, address,
                   (long)value) != 0 &&
           errno == EAGAIN;
}

/* Makes a new mapping writable. It is unlocked first, or mlockall(MCL_FUTURE) would fault all of it
 * in. */
static bool open_fresh(uintptr_t start, size_t size) {
    if (os_is_locked(start, size)) {
        os_unlock(start, size);
        os_release(start, size);
    }
    os_advise_huge(start, size, false);
    return os_make_writable(start, size);
}

/* A failed call may have unmapped its target, and another thread may have mapped something there
 * since. That looks the same as a target left alone, so the addresses are taken back only if they
 * are still unmapped. */
static OsOutcome reclaim(uintptr_t start, size_t size) {
    uintptr_t mapped = map(start, size, PROT_NONE, MAP_FIXED_NOREPLACE);
    if (mapped == start)
        return open_fresh(start, size) ? OS_FAILED : OS_LOST;
    if (mapped)
        os_unmap(mapped, size);
    return OS_LOST;
}

/* Not through libc, whose mremap UCX replaces with one that drops the target. */
static bool move_pages(uintptr_t from, uintptr_t to, size_t size) {
    long flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    return (uintptr_t)syscall(SYS_mremap, from, size, size, flags, to) == to;
}

OsOutcome os_move(uintptr_t from, uintptr_t to, size_t size) {
    return move_pages(from, to, size) ? OS_DONE : reclaim(to, size);
}

bool os_can_move(size_t page) {
    uintptr_t from = map(0, 2 * page, WRITABLE, 0), to = from + page;
    if (!from)
        return false;
    *(volatile char *)from = 1;
    if (!move_pages(from, to, page)) {
        os_unmap(from, page);
        return false;
    }
    /* An emulator may accept the call and yet unmap the source. */
    bool works =
        os_make_writable(from, page) && *(volatile char *)from == 0 && *(volatile char *)to == 1;
    os_unmap(from, 2 * page);
    return works;
}

OsOutcome os_map_afresh(uintptr_t start, size_t size) {
    /* Readable throughout: a vector kernel may read a little past the block below. */
    if (!map(start, size, PROT_READ, MAP_FIXED))
        return reclaim(start, size);
    return open_fresh(start, size) ? OS_DONE : OS_LOST;
}

uintptr_t os_map_shared_file(int descriptor, size_t size) {
    return map_file(0, size, WRITABLE, MAP_SHARED, descriptor, 0);
}

uintptr_t os_reserve_private_file(int descriptor, size_t offset, size_t size) {
    return map_file(0, size, PROT_NONE, MAP_PRIVATE, descriptor, offset);
}

void os_advise_used_once(uintptr_t start, size_t size) {
    advise(start, size, MADV_SEQUENTIAL);
}

bool os_replace_mapping(uintptr_t target, uintptr_t source, size_t size) {
    long flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    return (uintptr_t)syscall(SYS_mremap, source, size, size, flags, target) == target;
}

bool os_read_file(const char *path, char *text, size_t size) {
    DEFER_CANCELLATION();
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    size_t filled = 0;
    ssize_t got;
    do {
        got = read(file, text + filled, size - 1 - filled);
        filled += got > 0 ? (size_t)got : 0;
    } while ((got > 0 && filled < size - 1) || (got < 0 && errno == EINTR));
    close(file);
    text[filled] = '\0';
    return got >= 0;
}

struct Lines {
    int file;
    bool in_long_line;
    size_t start, end; /* of what has been read and not yet handed out */
    char text[4096];
};

Lines *os_open_lines(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    Lines *lines = file < 0 ? NULL : calloc(1, sizeof *lines);
    if (lines)
        lines->file = file;
    else if (file >= 0)
        close(file);
    return lines;
}

/* Returns false at the end of the file, or if the buffer is full. */
static bool read_more(Lines *lines) {
    lines->end -= lines->start;
    memmove(lines->text, lines->text + lines->start, lines->end);
    lines->start = 0;
    ssize_t got;
    do
        got = read(lines->file, lines->text + lines->end, sizeof lines->text - 1 - lines->end);
    while (got < 0 && errno == EINTR);
    lines->end += got > 0 ? (size_t)got : 0;
    return got > 0;
}

char *os_next_line(Lines *lines) {
    for (;;) {
        char *newline = memchr(lines->text + lines->start, '\n', lines->end - lines->start);
        if (!newline && read_more(lines))
            continue;
        if (lines->start == lines->end)
            return NULL;
        char *line = lines->text + lines->start;
        *(newline ? newline : lines->text + lines->end) = '\0';
        lines->start = newline ? (size_t)(newline + 1 - lines->text) : lines->end;
        bool is_rest = lines->in_long_line;
        lines->in_long_line = !newline;
        if (!is_rest)
            return line;
    }
}

void os_close_lines(Lines *lines) {
    close(lines->file);
    free(lines);
}

int os_move_descriptor_aside(int descriptor) {
    if (descriptor < 0 || descriptor >= LOWEST_KEPT_DESCRIPTOR)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, LOWEST_KEPT_DESCRIPTOR);
    if (moved < 0 && descriptor > STDERR_FILENO)
        return descriptor;
    if (moved < 0)
        moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    KEEP_ERRNO();
    close(descriptor);
    return moved;
}

uint64_t os_clock_ns(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

uint64_t os_now_ns(void) {
    return os_clock_ns(CLOCK_MONOTONIC);
}

void os_await_thread_gone(pid_t thread_id, uint64_t timeout_ns) {
    uint64_t deadline = os_now_ns() + timeout_ns;
    while (syscall(SYS_tgkill, getpid(), thread_id, 0) == 0 && os_now_ns() < deadline)
        sched_yield();
}

void os_trim_libc(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#ifdef __GLIBC__
/* glibc 2.33's mallinfo2, whose counts do not wrap at 4 GiB. Weak, so that a library built against
 * an older glibc finds it where it runs. */
typedef struct WideCounts {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
} WideCounts;
extern WideCounts wide_mallinfo(void) __asm__("mallinfo2")
    __attribute__((weak, visibility("default")));

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
LibcHeap os_walk_libc_heap(void) {
    if (wide_mallinfo) {
        WideCounts heap = wide_mallinfo();
        return (LibcHeap){heap.ordblks + heap.smblks, heap.fordblks, heap.uordblks, heap.hblkhd};
    }
    struct mallinfo heap = mallinfo();
    return (LibcHeap){(unsigned)heap.ordblks + (unsigned)heap.smblks, (unsigned)heap.fordblks,
                      (unsigned)heap.uordblks, (unsigned)heap.hblkhd};
}
#else
LibcHeap os_walk_libc_heap(void) {
    return (LibcHeap){0};
}
#endif
