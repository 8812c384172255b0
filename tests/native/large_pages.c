/* Preloaded, this gives the C tests the rules of a kernel with 64 KiB pages and 512 MiB huge pages,
 * which Debian does not build: mappings start on such a page, lengths round up to one, and an
 * address inside one ends the test. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE (64L << 10)
#define REAL_PAGE (4L << 10)

static __typeof__(syscall) *real_syscall;
static __typeof__(sysconf) *real_sysconf;

__attribute__((constructor)) static void find_real_calls(void) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    real_sysconf = dlsym(RTLD_NEXT, "sysconf");
}

static long whole_pages(long size) {
    return (size + PAGE - 1) & -PAGE;
}

static long aligned(long address) {
    if (address % PAGE) {
        fprintf(stderr, "%#lx is inside a page\n", address);
        abort();
    }
    return address;
}

static long map(long start, long size, long protection, long flags, long file, long offset) {
    size = whole_pages(size);
    if (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))
        return real_syscall(SYS_mmap, aligned(start), size, protection, flags, file,
                            aligned(offset));
    long spare = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    long room = real_syscall(SYS_mmap, 0L, size + PAGE, (long)PROT_NONE, spare, -1L, 0L);
    if (room == -1)
        return -1;
    start = whole_pages(room);
    if (start > room)
        real_syscall(SYS_munmap, room, start - room);
    real_syscall(SYS_munmap, start + size, room + PAGE - start);
    return map(start, size, protection, flags | MAP_FIXED, file, offset);
}

long syscall(long number, ...) {
    long with[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        with[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_mmap)
        return map(with[0], with[1], with[2], with[3], with[4], with[5]);
    if (number == SYS_mremap)
        return real_syscall(number, aligned(with[0]), whole_pages(with[1]), whole_pages(with[2]),
                            with[3], aligned(with[4]));
    return real_syscall(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

void *mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) {
    return (void *)map((long)start, (long)size, protection, flags, file, offset);
}
__attribute__((alias("mmap"))) __typeof__(mmap) mmap64;

static int on_pages(long number, const void *start, size_t size, long argument) {
    return (int)real_syscall(number, aligned((long)start), whole_pages((long)size), argument);
}

int munmap(void *start, size_t size) {
    return on_pages(SYS_munmap, start, size, 0);
}

int mprotect(void *start, size_t size, int protection) {
    return on_pages(SYS_mprotect, start, size, protection);
}

int madvise(void *start, size_t size, int advice) {
    return on_pages(SYS_madvise, start, size, advice);
}

int msync(void *start, size_t size, int flags) {
    return on_pages(SYS_msync, start, size, flags);
}

/* A page is in memory if any part of it is. */
int mincore(void *start, size_t size, unsigned char *states) {
    for (size_t page = 0; page * PAGE < size; page++) {
        unsigned char parts[PAGE / REAL_PAGE];
        if (on_pages(SYS_mincore, (char *)start + page * PAGE, PAGE, (long)parts) != 0)
            return -1;
        states[page] = memchr(parts, 1, sizeof parts) != NULL;
    }
    return 0;
}

long sysconf(int name) {
    return name == _SC_PAGESIZE ? PAGE : real_sysconf(name);
}

int open64(const char *path, int flags, ...) {
    va_list list;
    va_start(list, flags);
    long mode = va_arg(list, long);
    va_end(list);
    path = strstr(path, "hpage_pmd_size") ? HUGE_PAGE_SIZE_FILE : path;
    return (int)real_syscall(SYS_openat, (long)AT_FDCWD, path, (long)flags, mode);
}
