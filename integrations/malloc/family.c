/* The calls that replace glibc's. Each passes a small request on with a comparison and a jump.
 * glibc's reallocarray and C++'s operators call these, and so keep their own ways of failing. */
#include "libc.h"
#include "pooled.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CALLER __builtin_return_address(0)
#define OUT_OF_LINE __attribute__((noinline))

static bool is_small(size_t size) {
    return __builtin_expect(size < SMALLEST_POOLED, true);
}

static bool is_power_of_two(size_t number) {
    return number && !(number & (number - 1));
}

static size_t smaller(size_t one, size_t other) {
    return one < other ? one : other;
}

OUT_OF_LINE static void *allocate_large(size_t size, const void *caller) {
    void *data = pooled_allocate(size, LEAD, false, caller);
    return data ? data : __libc_malloc(size);
}

EXPORTED void *malloc(size_t size) {
    return is_small(size) ? __libc_malloc(size) : allocate_large(size, CALLER);
}

OUT_OF_LINE static void *allocate_large_zeroed(size_t size, const void *caller) {
    void *data = pooled_allocate(size, LEAD, true, caller);
    return data ? data : __libc_calloc(size, 1);
}

EXPORTED void *calloc(size_t count, size_t item_size) {
    size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size) || is_small(size)) {
        return __libc_calloc(count, item_size);
    }
    return allocate_large_zeroed(size, CALLER);
}

OUT_OF_LINE static void free_either(void *data) {
    is_pooled(data) ? pooled_free(data) : __libc_free(data);
}

EXPORTED void free(void *data) {
    if (__builtin_expect(!may_be_pooled(data), true)) {
        __libc_free(data);
    } else if (data) {
        free_either(data);
    }
}

static void *move_into_pool(void *data, size_t size, const void *caller) {
    void *moved = pooled_allocate(size, LEAD, false, caller);
    if (!moved) {
        return __libc_realloc(data, size);
    }
    if (data) {
        memcpy(moved, data, smaller(size, libc_usable_size(data)));
        __libc_free(data);
    }
    return moved;
}

static void *move_out_of_pool(void *data, size_t size) {
    size_t capacity = pooled_usable_size(data);
    void *moved = __libc_malloc(size);
    if (!moved) {
        return size <= capacity ? data : NULL;
    }
    memcpy(moved, data, smaller(size, capacity));
    pooled_free(data);
    return moved;
}

OUT_OF_LINE static void *reallocate_either(void *data, size_t size, const void *caller) {
    if (!is_pooled(data)) {
        return is_small(size) ? __libc_realloc(data, size) : move_into_pool(data, size, caller);
    }
    if (size == 0) {
        pooled_free(data);
        return NULL;
    }
    void *resized = is_small(size) ? NULL : pooled_resize(data, size);
    return resized ? resized : move_out_of_pool(data, size);
}

EXPORTED void *realloc(void *data, size_t size) {
    if (is_small(size) && !may_be_pooled(data)) {
        return __libc_realloc(data, size);
    }
    return reallocate_either(data, size, CALLER);
}

EXPORTED size_t malloc_usable_size(void *data) {
    return is_pooled(data) ? pooled_usable_size(data) : libc_usable_size(data);
}

/* What an odd alignment means differs between versions of glibc, so it decides. */
static void *aligned_from_pool(size_t alignment, size_t size, const void *caller) {
    bool suits = !is_small(size) && is_power_of_two(alignment);
    return suits ? pooled_allocate(size, alignment, false, caller) : NULL;
}

static void *allocate_aligned(size_t alignment, size_t size, const void *caller) {
    void *data = aligned_from_pool(alignment, size, caller);
    return data ? data : __libc_memalign(alignment, size);
}

EXPORTED void *memalign(size_t alignment, size_t size) {
    return allocate_aligned(alignment, size, CALLER);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    void *data = aligned_from_pool(alignment, size, CALLER);
    return data ? data : libc_aligned_alloc(alignment, size);
}

EXPORTED int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || !is_power_of_two(alignment)) {
        return EINVAL;
    }
    void *data = allocate_aligned(alignment, size, CALLER);
    if (!data) {
        return ENOMEM;
    }
    *result = data;
    return 0;
}

EXPORTED void *valloc(size_t size) {
    return allocate_aligned((size_t)getpagesize(), size, CALLER);
}

EXPORTED void *pvalloc(size_t size) {
    size_t page = (size_t)getpagesize();
    size_t whole_pages = size > PTRDIFF_MAX ? size : (size + page - 1) & ~(page - 1);
    return allocate_aligned(page, whole_pages, CALLER);
}
