#include <Python.h>

#include "handler.h"
#include "huge_pages.h"
#include "python_lines.h"

#include <stdatomic.h>
#include <string.h>

/* An array starts 16 bytes into its block, as glibc's large blocks do. JAX and TensorFlow share an
 * array that is 64-byte aligned and copy any other, and programs that refill a buffer rely on that
 * copy. */
enum { BLOCK_ALIGNMENT = 64, DATA_OFFSET = 16 };

static numpy_handler own;
static numpy_handler ours;
static kit_account account;
/* One comparison asks both "is the hook on?" and "is it large?". */
static atomic_size_t largest_unpooled = SIZE_MAX;
static _Thread_local caller_kind probed_kind;

static bool is_for_pool(size_t size) {
    return size > atomic_load_explicit(&largest_unpooled, memory_order_relaxed);
}

static void *block_of(void *data) {
    return (char *)data - DATA_OFFSET;
}

/* Most of malloc's blocks start where none of the pool's arrays can, which saves the call. */
static bool is_in_pool(const void *data) {
    return (uintptr_t)data % BLOCK_ALIGNMENT == DATA_OFFSET && inferpool_owns(account.pool, data);
}

static size_t block_size(size_t size) {
    return size > SIZE_MAX - DATA_OFFSET ? SIZE_MAX : size + DATA_OFFSET;
}

/* A handler can only return NULL, so record the failure for is_limit_error to find later. */
static void *failed(inferpool_status status, size_t size) {
    kit_place place = python_line_now();
    kit_record_failure(status, size, &place);
    return NULL;
}

static inline void *from_pool(size_t size, unsigned options) {
    void *block = NULL;
    inferpool_status status =
        kit_allocate(&account, block_size(size), 0, options, callers_survive, &block, NULL);
    return status == INFERPOOL_OK ? (char *)block + DATA_OFFSET : failed(status, size);
}

/* Out of line, so that a small allocation needs no stack frame on its way through. */
__attribute__((noinline)) static void *allocate_large(size_t size, bool zeroed) {
    if (probed_kind == CALLER_UNLABELLED) {
        return from_pool(size, (zeroed ? INFERPOOL_ZEROED : 0) | huge_pages_option(size, zeroed));
    }
    if (size == SMALLEST_POOLED_BYTES) {
        callers_record(probed_kind);
    }
    return zeroed ? own.allocate_zeroed(own.context, size, 1) : own.allocate(own.context, size);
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
 * `release`. NumPy asks for no huge pages when it reallocates. */

static void *move_into_pool(void *context, void *data, size_t size) {
    void *moved = from_pool(size, 0);
    if (!moved || !data) {
        return moved;
    }
    /* NumPy does not tell the old size, so let its allocator make the new one safe to read. */
    void *grown = own.reallocate(context, data, size);
    if (!grown) {
        inferpool_free(account.pool, block_of(moved));
        return failed(INFERPOOL_ERROR_NO_MEMORY, size);
    }
    memcpy(moved, grown, size);
    own.release(context, grown, size);
    return moved;
}

static void *move_out_of_pool(void *context, void *data, size_t size) {
    void *moved = own.reallocate(context, NULL, size);
    if (!moved) {
        return failed(INFERPOOL_ERROR_NO_MEMORY, size);
    }
    size_t capacity = inferpool_usable_size(account.pool, block_of(data)) - DATA_OFFSET;
    memcpy(moved, data, size < capacity ? size : capacity);
    inferpool_free(account.pool, block_of(data));
    return moved;
}

static void *resize_in_pool(void *data, size_t size) {
    void *block = block_of(data);
    inferpool_status status = kit_reallocate(&account, block_size(size), callers_survive, &block);
    return status == INFERPOOL_OK ? (char *)block + DATA_OFFSET : failed(status, size);
}

static void *reallocate(void *context, void *data, size_t size) {
    bool wanted_in_pool = is_for_pool(size);
    if (is_in_pool(data)) {
        return wanted_in_pool ? resize_in_pool(data, size) : move_out_of_pool(context, data, size);
    }
    return wanted_in_pool ? move_into_pool(context, data, size)
                          : own.reallocate(context, data, size);
}

/* The address decides: `size` can be wrong, and arrays from before the hook come here too. */
static void release(void *context, void *data, size_t size) {
    if (is_in_pool(data)) {
        inferpool_free(account.pool, block_of(data));
    } else {
        own.release(context, data, size);
    }
}

numpy_handler *handler_wrap(const numpy_handler *numpy_own, kit_account numpy_account) {
    account = numpy_account;
    /* The name stays: programs read it to learn whether anyone has set a handler. */
    ours = own = *numpy_own;
    ours.allocate = allocate;
    ours.allocate_zeroed = allocate_zeroed;
    ours.reallocate = reallocate;
    ours.release = release;
    return &ours;
}

void handler_set_probed_kind(caller_kind next) {
    probed_kind = next;
}

void handler_set_enabled(bool enabled) {
    largest_unpooled = enabled ? SMALLEST_POOLED_BYTES - 1 : SIZE_MAX;
}
