/* The calls that replace glibc's. Each passes a small allocation straight on. glibc's reallocarray
 * and C++'s operators call these, and so keep their own ways of failing. */
#include "libc.h"
#include "next.h"
#include "pooled.h"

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
    void *data = pooled_allocate(size, GLIBC_OFFSET, false, caller);
    return data ? data : NEXT_ALLOCATOR(malloc(size));
}

EXPORTED void *malloc(size_t size) {
    return is_small(size) ? NEXT_ALLOCATOR(malloc(size)) : allocate_large(size, CALLER);
}

OUT_OF_LINE static void *allocate_large_zeroed(size_t size, const void *caller) {
    void *data = pooled_allocate(size, GLIBC_OFFSET, true, caller);
    return data ? data : NEXT_ALLOCATOR(calloc(size, 1));
}

EXPORTED void *calloc(size_t count, size_t item_size) {
    size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size) || is_small(size)) {
        return NEXT_ALLOCATOR(calloc(count, item_size));
    }
    return allocate_large_zeroed(size, CALLER);
}

OUT_OF_LINE static void free_either(void *data) {
    is_pooled(data) ? pooled_free(data) : NEXT_ALLOCATOR(free(data));
}

EXPORTED void free(void *data) {
    if (__builtin_expect(!may_be_pooled(data), true)) {
        NEXT_ALLOCATOR(free(data));
    } else if (data) {
        free_either(data);
    }
}

static void *move_into_pool(void *data, size_t size, const void *caller) {
    void *moved = pooled_allocate(size, GLIBC_OFFSET, false, caller);
    if (!moved) {
        return NEXT_ALLOCATOR(realloc(data, size));
    }
    if (data) {
        memcpy(moved, data, smaller(size, next()->malloc_usable_size(data)));
        NEXT_ALLOCATOR(free(data));
    }
    return moved;
}

static void *move_out_of_pool(void *data, size_t size) {
    size_t capacity = pooled_usable_size(data);
    void *moved = NEXT_ALLOCATOR(malloc(size));
    if (!moved) {
        return size <= capacity ? data : NULL;
    }
    memcpy(moved, data, smaller(size, capacity));
    pooled_free(data);
    return moved;
}

OUT_OF_LINE static void *reallocate_either(void *data, size_t size, const void *caller) {
    if (!is_pooled(data)) {
        return is_small(size) ? NEXT_ALLOCATOR(realloc(data, size))
                              : move_into_pool(data, size, caller);
    }
    if (size == 0) {
        pooled_free(data);
        return NULL;
    }
    void *resized = is_small(size) ? NULL : pooled_resize(data, size, caller);
    return resized ? resized : move_out_of_pool(data, size);
}

EXPORTED void *realloc(void *data, size_t size) {
    if (is_small(size) && !may_be_pooled(data)) {
        return NEXT_ALLOCATOR(realloc(data, size));
    }
    return reallocate_either(data, size, CALLER);
}

EXPORTED size_t malloc_usable_size(void *data) {
    return is_pooled(data) ? pooled_usable_size(data) : next()->malloc_usable_size(data);
}

/* An alignment that is no power of two is left to glibc, whose versions treat it differently. */
static void *aligned_from_pool(size_t alignment, size_t size, const void *caller) {
    bool suits = !is_small(size) && is_power_of_two(alignment);
    return suits ? pooled_allocate(size, alignment, false, caller) : NULL;
}

EXPORTED void *memalign(size_t alignment, size_t size) {
    void *data = aligned_from_pool(alignment, size, CALLER);
    return data ? data : NEXT_ALLOCATOR(memalign(alignment, size));
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    void *data = aligned_from_pool(alignment, size, CALLER);
    return data ? data : NEXT_ALLOCATOR(aligned_alloc(alignment, size));
}

EXPORTED int posix_memalign(void **result, size_t alignment, size_t size) {
    void *data = alignment < sizeof data ? NULL : aligned_from_pool(alignment, size, CALLER);
    if (!data) {
        return NEXT_ALLOCATOR(posix_memalign(result, alignment, size));
    }
    *result = data;
    return 0;
}

EXPORTED void *valloc(size_t size) {
    void *data = aligned_from_pool((size_t)getpagesize(), size, CALLER);
    return data ? data : NEXT_ALLOCATOR(valloc(size));
}

/* A size that overflows when it is rounded up comes out as 0, and so is left to glibc. */
EXPORTED void *pvalloc(size_t size) {
    size_t page = (size_t)getpagesize();
    void *data = aligned_from_pool(page, (size + page - 1) & -page, CALLER);
    return data ? data : NEXT_ALLOCATOR(pvalloc(size));
}
