/* The large blocks, which come from the default pool under the tag "malloc". */
#ifndef INFERPOOL_MALLOC_POOLED_H
#define INFERPOOL_MALLOC_POOLED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SMALLEST_POOLED ((size_t)64 << 10)
/* glibc's large blocks start this far into a page, and so do ours. Programs depend on it unawares:
 * JAX shares an array that is 64-byte aligned, and copies any other. */
#define LEAD ((size_t)16)
#define SMALLEST_PAGE ((size_t)4096)

static inline size_t lead_of(const void *data) {
    return (uintptr_t)data % SMALLEST_PAGE;
}

/* False for nearly all of libc's blocks, which so cost no call. */
static inline bool may_be_pooled(const void *data) {
    return (lead_of(data) & ~LEAD) == 0;
}

/* Until then, every request is left to the next allocator. */
void pooled_open(void);
/* Whether a large request of this thread's has come here, open or not. */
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
