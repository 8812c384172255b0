/* Changing a block's size. */
#include "pool/allocation.h"
#include "pool/lookup.h"
#include "pool/stats.h"

#include <string.h>

static inferpool_status resize_small(inferpool_pool *pool, Slab *slab, Allocation *allocation) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return INFERPOOL_ERROR_ARGUMENT;
    BlockInfo block;
    bool live = small_find_around(slab, allocation->resized, &block);
    if (live) {
        small_resize(owner, slab, &block, allocation->spec.size);
        pool_note_small_live(pool, owner);
        allocation->made.start = block.start;
    }
    brief_unlock(&owner->lock, LOCK_SHARD);
    return live ? INFERPOOL_OK : INFERPOOL_ERROR_ARGUMENT;
}

static inferpool_status resize_spilled(inferpool_pool *pool, Allocation *allocation) {
    allocation->made.start = allocation->resized;
    return spill_resize(&pool->spill, allocation->resized, allocation->spec.size)
               ? INFERPOOL_OK
               : INFERPOOL_ERROR_ARGUMENT;
}

static inferpool_status resize_large(inferpool_pool *pool, const BlockInfo *old,
                                     Allocation *allocation) {
    TRY(allocation_place_or_wait(pool, allocation));
    pool_meter(pool, (ptrdiff_t)(allocation->spec.size - old->size));
    return INFERPOOL_OK;
}

/* INFERPOOL_ERROR_NO_MEMORY means that the block must be copied. */
static inferpool_status resize_without_copy(inferpool_pool *pool, const BlockInfo *old,
                                            Allocation *allocation) {
    size_t size = allocation->spec.size;
    Slab *slab = depot_slab_at(&pool->small.depot, old->start);
    bool is_spilled = spill_owns(&pool->spill, old->start);
    if (old->guarded || ((slab || is_spilled) && size > old->capacity) ||
        (slab && size >= LARGE_MIN))
        return INFERPOOL_ERROR_NO_MEMORY;
    /* Another thread may get the old address as soon as the block has moved. So the profile gets
     * the free first, and the allocation afterwards even if the block stayed. */
    if (pool_is_traced(pool))
        trace_event(TRACE_FREE, (void *)old->start, 0, 0);
    allocation->resized = old->start;
    allocation->shard = NULL;
    allocation->shrinks = size <= old->capacity;
    inferpool_status status = slab         ? resize_small(pool, slab, allocation)
                              : is_spilled ? resize_spilled(pool, allocation)
                                           : resize_large(pool, old, allocation);
    if (pool_is_traced(pool)) {
        bool done = status == INFERPOOL_OK;
        trace_event(TRACE_ALLOCATE, (void *)(done ? allocation->made.start : old->start),
                    done ? size : old->size, old->tag);
    }
    return status;
}

static inferpool_status resize_by_copy(inferpool_pool *pool, const BlockInfo *old,
                                       Allocation *allocation) {
    TRY(allocation_make_block(pool, allocation));
    memcpy((void *)allocation->made.start, (void *)old->start,
           smaller(allocation->spec.size, old->guarded ? old->size : old->capacity));
    return inferpool_free(pool, (void *)old->start);
}

static inferpool_status resize(inferpool_pool *pool, const BlockInfo *old, Allocation *allocation) {
    /* A block that shrinks to a small one is copied to save memory. If the limit refuses the copy,
     * it shrinks in place. */
    size_t size = larger(allocation->spec.size, MIN_ALIGNMENT);
    bool is_spilled = spill_owns(&pool->spill, old->start);
    /* A file cannot grow in place, so one that grows in small steps gets half as much again. */
    allocation->wanted = is_spilled && size > old->capacity ? old->capacity + old->capacity / 2 : 0;
    if ((size < LARGE_MIN || is_spilled) && size <= old->capacity / 2 && !old->guarded &&
        resize_by_copy(pool, old, allocation) == INFERPOOL_OK)
        return INFERPOOL_OK;
    inferpool_status status = resize_without_copy(pool, old, allocation);
    return status == INFERPOOL_ERROR_NO_MEMORY ? resize_by_copy(pool, old, allocation) : status;
}

inferpool_status inferpool_reallocate_with(inferpool_pool *pool, size_t size, unsigned options,
                                           void **block) {
    if (!*block)
        return inferpool_allocate_with(pool, size, 0, INFERPOOL_UNTAGGED, options, block, NULL);
    if (options & INFERPOOL_ZEROED)
        return fail(INFERPOOL_ERROR_ARGUMENT, "only a new block can be zeroed");
    BlockInfo old;
    if (!pool_describe(pool, (uintptr_t)*block, &old))
        return pool_report_misuse(pool, "reallocate", (uintptr_t)*block);
    Allocation allocation = {.spec = {.size = size, .tag = old.tag}};
    TRY(allocation_begin(pool, &allocation, options));
    inferpool_status status = resize(pool, &old, &allocation);
    if (status == INFERPOOL_ERROR_ARGUMENT)
        return pool_report_misuse(pool, "reallocate", old.start);
    if (status != INFERPOOL_OK)
        return allocation_report_failure(pool, &allocation, status);
    *block = (void *)allocation.made.start;
    return INFERPOOL_OK;
}

inferpool_status inferpool_reallocate(inferpool_pool *pool, size_t size, void **block) {
    return inferpool_reallocate_with(pool, size, 0, block);
}
