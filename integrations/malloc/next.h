/* The allocator that the program would have had. It keeps the small blocks. */
#ifndef INFERPOOL_MALLOC_NEXT_H
#define INFERPOOL_MALLOC_NEXT_H

#include <stdbool.h>
#include <stddef.h>

typedef struct Allocator {
    bool is_known;
    void *(*malloc)(size_t size);
    void (*free)(void *data);
    void *(*calloc)(size_t count, size_t item_size);
    void *(*realloc)(void *data, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*aligned_alloc)(size_t alignment, size_t size);
    int (*posix_memalign)(void **result, size_t alignment, size_t size);
    void *(*valloc)(size_t size);
    void *(*pvalloc)(size_t size);
    size_t (*malloc_usable_size)(void *data);
} Allocator;

extern __attribute__((visibility("hidden"))) Allocator next_allocator;

__attribute__((cold)) void next_find(void);

/* This needs no lock. The first call may come before any constructor, but it comes before a second
 * thread exists, since starting a thread allocates. */
static inline const Allocator *next(void) {
    if (__builtin_expect(!next_allocator.is_known, false)) {
        next_find();
    }
    return &next_allocator;
}

/* Whether this thread is in a call of the next allocator's, and so may hold its locks. */
extern __attribute__((visibility("hidden"),
                      tls_model("initial-exec"))) _Thread_local volatile bool is_in_next;

static inline void next_leave(const bool *unused) {
    (void)unused;
    is_in_next = false;
}

/* Calls one of the next allocator's functions that take its locks. */
#define NEXT_ALLOCATOR(call)                                                                       \
    ({                                                                                             \
        __attribute__((cleanup(next_leave))) bool entered = is_in_next = true;                     \
        next()->call;                                                                              \
    })

#endif
