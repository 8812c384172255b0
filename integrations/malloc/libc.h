/* glibc's allocator, which keeps the small blocks. */
#ifndef INFERPOOL_MALLOC_LIBC_H
#define INFERPOOL_MALLOC_LIBC_H

#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* Its own names for the calls. They need no look-up, so they work before any constructor. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *data, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *data);

/* These two have no such name. */
size_t libc_usable_size(void *data);
void *libc_aligned_alloc(size_t alignment, size_t size);

/* Once, before libc_holds. */
void libc_locate(void);
/* Whether the code belongs to libc or the dynamic loader. */
bool libc_holds(const void *code);

#endif
