#include "handler.h"

#include "failures.h"

#include <stdatomic.h>
#include <string.h>

static numpy_handler own;
static numpy_handler ours;
static inferpool_pool *pool;
static inferpool_tag tag;
/* One comparison asks both "is the hook on?" and "is it large?". */
static atomic_size_t largest_unpooled = SIZE_MAX;
static _Thread_local fragile_lesson lesson;

static bool is_for_pool(size_t size) {
    return size > atomic_load_explicit(&largest_unpooled, memory_order_relaxed);
}

/* Most of malloc's blocks are less aligned than any of the pool's, which saves the call. */
static bool is_in_pool(const void *block) {
    return (uintptr_t)block % 64 == 0 && inferpool_owns(pool, block);
}

static void *block_or_null(inferpool_status status, void *block, size_t size) {
    if (status == INFERPOOL_OK) {
        return block;
    }
    failures_record(size, status == INFERPOOL_ERROR_LIMIT ? inferpool_last_error() : NULL);
    return NULL;
}

static void *from_numpy(size_t size, bool zeroed) {
    void *block =
        zeroed ? own.allocate_zeroed(own.context, size, 1) : own.allocate(own.context, size);
    return block_or_null(block ? INFERPOOL_OK : INFERPOOL_ERROR_NO_MEMORY, block, size);
}

/* Out of line, so that a small request needs no stack frame on its way through. */
__attribute__((noinline)) static void *allocate_large(size_t size, bool zeroed) {
    if (lesson != LESSON_NONE) {
        if (size == SMALLEST_POOLED_BYTES) {
            fragile_learn_caller(lesson);
        }
        return from_numpy(size, zeroed);
    }
    void *block = NULL;
    inferpool_status status = zeroed ? inferpool_allocate_zeroed(pool, size, 0, tag, &block)
                                     : inferpool_allocate(pool, size, 0, tag, &block);
    if (status != INFERPOOL_OK && fragile_is_calling()) {
        return from_numpy(size, zeroed);
    }
    return block_or_null(status, block, size);
}

static void *allocate(void *context, size_t size) {
    return is_for_pool(size) ? allocate_large(size, false) : own.allocate(context, size);
}

static void *allocate_zeroed(void *context, size_t count, size_t item_size) {
    size_t size = 0;
    if (!__builtin_mul_overflow(count, item_size, &size) && is_for_pool(size)) {
        return allocate_large(size, true);
    }
    return own.allocate_zeroed(context, count, item_size);
}

/* NumPy's text parser reallocates without the GIL, which guards NumPy's cache of tiny blocks.
 * The two moves below keep clear of that cache: `reallocate` never uses it, nor does a large
 * `release`. */

static void *move_into_pool(void *context, void *block, size_t size) {
    void *moved = NULL;
    inferpool_status status = inferpool_allocate(pool, size, 0, tag, &moved);
    if (status != INFERPOOL_OK || !block) {
        return block_or_null(status, moved, size);
    }
    /* NumPy does not tell the old size, so let its allocator make the new one safe to read. */
    void *grown = own.reallocate(context, block, size);
    if (!grown) {
        inferpool_free(pool, moved);
        return block_or_null(INFERPOOL_ERROR_NO_MEMORY, NULL, size);
    }
    memcpy(moved, grown, size);
    own.release(context, grown, size);
    return moved;
}

static void *move_out_of_pool(void *context, void *block, size_t size) {
    void *moved = own.reallocate(context, NULL, size);
    if (!moved) {
        return block_or_null(INFERPOOL_ERROR_NO_MEMORY, NULL, size);
    }
    size_t capacity = inferpool_usable_size(pool, block);
    memcpy(moved, block, size < capacity ? size : capacity);
    inferpool_free(pool, block);
    return moved;
}

static void *reallocate(void *context, void *block, size_t size) {
    bool wanted_in_pool = is_for_pool(size);
    if (!is_in_pool(block)) {
        return wanted_in_pool ? move_into_pool(context, block, size)
                              : own.reallocate(context, block, size);
    }
    if (!wanted_in_pool) {
        return move_out_of_pool(context, block, size);
    }
    inferpool_status status = inferpool_reallocate(pool, size, &block);
    return block_or_null(status, block, size);
}

/* By address: `size` is not always what was allocated, and older arrays of any size come here. */
static void release(void *context, void *block, size_t size) {
    if (is_in_pool(block)) {
        inferpool_free(pool, block);
    } else {
        own.release(context, block, size);
    }
}

numpy_handler *handler_wrap(const numpy_handler *numpy_own, inferpool_pool *shared_pool,
                            inferpool_tag numpy_tag) {
    pool = shared_pool;
    tag = numpy_tag;
    /* The name stays: programs read it to learn whether anyone has set a handler. */
    ours = own = *numpy_own;
    ours.allocate = allocate;
    ours.allocate_zeroed = allocate_zeroed;
    ours.reallocate = reallocate;
    ours.release = release;
    return &ours;
}

void handler_set_lesson(fragile_lesson next) {
    lesson = next;
}

void handler_set_enabled(bool enabled) {
    largest_unpooled = enabled ? SMALLEST_POOLED_BYTES - 1 : SIZE_MAX;
}
