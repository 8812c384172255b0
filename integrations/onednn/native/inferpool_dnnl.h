/* inferpool for oneDNN 3.x: pool blocks as memory objects, scratchpads and Graph API memory.
 *
 * Header-only; link your own libdnnl. Results are oneDNN's codes. dnnl_out_of_memory means that
 * the pool refused, and inferpool_last_error() says why. */
#ifndef INFERPOOL_DNNL_H
#define INFERPOOL_DNNL_H

#include <stdlib.h>

#include "inferpool.h"

static inline inferpool_tag inferpool_private_dnnl_tag(void) {
    inferpool_tag tag = INFERPOOL_UNTAGGED;
    inferpool_tag_named("onednn", &tag);
    return tag;
}

/* The Graph API writes through a NULL result, so what the limit refuses is overdrawn. */
static inline void *inferpool_private_dnnl_allocate(size_t size, size_t alignment) {
    inferpool_pool *pool = NULL;
    void *block = NULL;
    inferpool_tag tag = inferpool_private_dnnl_tag();
    if (inferpool_default(&pool) == INFERPOOL_OK &&
        inferpool_allocate(pool, size, alignment, tag, &block) == INFERPOOL_ERROR_LIMIT)
        inferpool_allocate_with(pool, size, alignment, tag, INFERPOOL_OVERDRAW, &block, NULL);
    return block;
}

static inline void inferpool_private_dnnl_free(void *block) {
    inferpool_pool *pool = NULL;
    if (inferpool_default(&pool) == INFERPOOL_OK)
        inferpool_free(pool, block);
}

/* The package's own shim shares the callbacks above, and is built without oneDNN. */
#ifndef INFERPOOL_PRIVATE_WITHOUT_DNNL

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_graph.h>

#if DNNL_VERSION_MAJOR != 3
#error "inferpool_dnnl.h needs oneDNN 3.x"
#endif

/* False where oneDNN's size does not bound what a primitive touches: format "any", run-time
 * dimensions, a sub-memory at an offset, sparse data. */
static inline bool inferpool_private_dnnl_size(const_dnnl_memory_desc_t descriptor, size_t *size) {
    int rank = 0;
    dnnl_format_kind_t kind = dnnl_format_kind_undef;
    dnnl_dim_t offset = 0;
    if (!descriptor)
        return false;
    dnnl_memory_desc_query(descriptor, dnnl_query_ndims_s32, &rank);
    dnnl_memory_desc_query(descriptor, dnnl_query_format_kind, &kind);
    dnnl_memory_desc_query(descriptor, dnnl_query_submemory_offset_s64, &offset);
    if (rank != 0 && kind != dnnl_blocked && kind != dnnl_format_kind_opaque)
        return false;
    *size = dnnl_memory_desc_get_size(descriptor);
    return offset == 0 && *size != DNNL_RUNTIME_SIZE_VAL;
}

static inline bool inferpool_private_dnnl_is_padded(const_dnnl_memory_desc_t descriptor) {
    int rank = 0;
    const dnnl_dims_t *dims = NULL;
    const dnnl_dims_t *padded = NULL;
    dnnl_memory_desc_query(descriptor, dnnl_query_ndims_s32, &rank);
    dnnl_memory_desc_query(descriptor, dnnl_query_dims, (void *)&dims);
    dnnl_memory_desc_query(descriptor, dnnl_query_padded_dims, (void *)&padded);
    for (int axis = 0; axis < rank; axis++)
        if ((*dims)[axis] != (*padded)[axis])
            return true;
    return false;
}

/* Wraps a live block whose capacity is at least the descriptor's size, padding included; any
 * other gives dnnl_invalid_arguments. The block stays yours: end with dnnl_memory_destroy. */
static inline dnnl_status_t inferpool_dnnl_memory_wrap(inferpool_pool *pool, void *block,
                                                       const_dnnl_memory_desc_t descriptor,
                                                       dnnl_engine_t engine,
                                                       dnnl_memory_t *memory) {
    size_t size = 0;
    size_t capacity = inferpool_usable_size(pool, block);
    if (!inferpool_private_dnnl_size(descriptor, &size) || capacity < size)
        return dnnl_invalid_arguments;
    return dnnl_memory_create(memory, descriptor, engine, size ? block : NULL);
}

/* A memory object on a new block, with any padding zero. End with inferpool_dnnl_memory_destroy. */
static inline dnnl_status_t inferpool_dnnl_memory_create(inferpool_pool *pool,
                                                         const_dnnl_memory_desc_t descriptor,
                                                         dnnl_engine_t engine,
                                                         dnnl_memory_t *memory) {
    size_t size = 0;
    void *block = NULL;
    if (!pool || !inferpool_private_dnnl_size(descriptor, &size))
        return dnnl_invalid_arguments;
    if (size) {
        inferpool_tag tag = inferpool_private_dnnl_tag();
        inferpool_status taken = inferpool_private_dnnl_is_padded(descriptor)
                                     ? inferpool_allocate_zeroed(pool, size, 0, tag, &block)
                                     : inferpool_allocate(pool, size, 0, tag, &block);
        if (taken != INFERPOOL_OK)
            return dnnl_out_of_memory;
    }
    dnnl_status_t status = dnnl_memory_create(memory, descriptor, engine, block);
    if (status != dnnl_success)
        inferpool_free(pool, block);
    return status;
}

/* The memory to pass as DNNL_ARG_SCRATCHPAD. A primitive made without dnnl_scratchpad_mode_user
 * would not use it, and gives dnnl_invalid_arguments. End with inferpool_dnnl_memory_destroy. */
static inline dnnl_status_t inferpool_dnnl_scratchpad_create(inferpool_pool *pool,
                                                             const_dnnl_primitive_desc_t primitive,
                                                             dnnl_memory_t *memory) {
    const_dnnl_primitive_attr_t attributes = NULL;
    dnnl_scratchpad_mode_t mode = dnnl_scratchpad_mode_library;
    dnnl_engine_t engine = NULL;
    if (dnnl_primitive_desc_get_attr(primitive, &attributes) != dnnl_success ||
        dnnl_primitive_attr_get_scratchpad_mode(attributes, &mode) != dnnl_success ||
        mode != dnnl_scratchpad_mode_user ||
        dnnl_primitive_desc_query(primitive, dnnl_query_engine, 0, (void *)&engine) != dnnl_success)
        return dnnl_invalid_arguments;
    return inferpool_dnnl_memory_create(
        pool, dnnl_primitive_desc_query_md(primitive, dnnl_query_scratchpad_md, 0), engine, memory);
}

/* Destroys the memory object and frees its block. NULL is ignored. */
static inline dnnl_status_t inferpool_dnnl_memory_destroy(inferpool_pool *pool,
                                                          dnnl_memory_t memory) {
    void *block = NULL;
    if (!memory)
        return dnnl_success;
    if (dnnl_memory_get_data_handle(memory, &block) != dnnl_success ||
        inferpool_free(pool, block) != INFERPOOL_OK)
        return dnnl_invalid_arguments;
    return dnnl_memory_destroy(memory);
}

/* An allocator for dnnl_graph_make_engine_with_allocator. It uses the default pool, since oneDNN
 * passes its callbacks no context. A block that the limit refuses is counted, then
 * overdrawn: oneDNN would crash otherwise. End with dnnl_graph_allocator_destroy. */
static inline dnnl_status_t
inferpool_dnnl_graph_allocator_create(dnnl_graph_allocator_t *allocator) {
    inferpool_pool *pool = NULL;
    if (!allocator || inferpool_default(&pool) != INFERPOOL_OK)
        return dnnl_invalid_arguments;
    return dnnl_graph_allocator_create(allocator, inferpool_private_dnnl_allocate,
                                       inferpool_private_dnnl_free);
}

#endif
#endif
