/* The large blocks, which come from the default pool under the tag "malloc". */
#ifndef INFERPOOL_MALLOC_POOLED_H
#define INFERPOOL_MALLOC_POOLED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SMALLEST_POOLED ((size_t)64 << 10)
/* glibc's large blocks start this far into a page, and so do ours. Programs depend on it unawares:
 * JAX shares an array that is 64-byte aligned, and copies any other. */
#define GLIBC_OFFSET ((size_t)16)
#define SMALLEST_PAGE ((size_t)4096)

static inline size_t offset_in_page(const void *data) {
    return (uintptr_t)data % SMALLEST_PAGE;
}

/* A quick test by the offset in the page, which rules out nearly all of libc's blocks. */
static inline bool may_be_pooled(const void *data) {
    return (offset_in_page(data) & ~GLIBC_OFFSET) == 0;
}

/* Until this is called, every allocation is left to the next allocator. */
void pooled_open(void);
/* Whether this thread has called pooled_allocate, even before pooled_open. */
bool pooled_was_asked(void);

bool is_pooled(const void *data);

/* None of these changes errno. NULL means that libc is to be asked, and is never due to the limit.
 * `caller` is the code that asked, and `alignment` a power of two. */
void *pooled_allocate(size_t size, size_t alignment, bool zeroed, const void *caller);
void *pooled_resize(void *data, size_t size, const void *caller);
void pooled_free(void *data);
size_t pooled_usable_size(void *data);

/* Keeps this thread's calls away from the pool, so that it can hold the pool's locks. False if
 * they are kept away already, as in a signal handler that has interrupted one of them. */
bool pooled_pause(void);
void pooled_resume(void);

#endif
