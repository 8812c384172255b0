/* Allocating, resizing and freeing, where warm.c cannot. */
#include "base/error.h"
#include "pool/pool.h"
#include "pool/reaper.h"

#include <string.h>

#define MAX_ALIGNMENT ((size_t)1 << 30)

/* A cap below one frame would have each partly used frame broken up as soon as it is filled. */
static bool is_frugal(const inferpool_pool *pool) {
    return peek(&pool->cache_cap) < machine.frame;
}

/* The attempts run under the lock of their heap. */

static inferpool_status attempt_small(inferpool_pool *pool, Job *job, bool frugal) {
    (void)frugal;
    Shard *shard = job->shard;
    TRY(small_allocate(&pool->small, shard, &job->request, &job->grant));
    pool_note_small_live(pool, shard);
    return INFERPOOL_OK;
}

static inferpool_status attempt_large(inferpool_pool *pool, Job *job, bool frugal) {
    bool shelve =
        pool_may_keep_idle(pool) && !job->request.guarded && job->request.size >= LARGE_MIN;
    TRY(large_allocate(&pool->large, &job->request, frugal, shelve, &job->grant));
    pool_note_large_live(pool);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

static inferpool_status attempt_resize(inferpool_pool *pool, Job *job, bool frugal) {
    shelves_clear(&pool->large);
    Extent *block = large_find(&pool->large, job->resized);
    if (!block)
        return INFERPOOL_ERROR_ARGUMENT;
    TRY(large_resize(&pool->large, block, job->request.size, frugal, &job->grant));
    pool_note_large_live(pool);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

static inline inferpool_status carry_out(inferpool_pool *pool, Job *job, Attempt attempt,
                                         size_t growth) {
    bool small = attempt == attempt_small;
    job->shard = &pool->small.shards[own_lane()];
    small ? small_lock(&pool->small, job->shard) : large_lock(&pool->large);
    inferpool_status status = attempt(pool, job, is_frugal(pool));
    small ? brief_unlock(&job->shard->lock) : large_unlock(&pool->large);
    if (status == INFERPOOL_ERROR_LIMIT)
        status = pool_retry_at_limit(pool, job, growth, attempt);
    if (status == INFERPOOL_OK && job->grant.grown)
        pool_exchange_cache(pool, job->grant.grown, small);
    if (!small || job->grant.grown)
        reaper_watch(pool);
    return status;
}

static inferpool_status attempt_nothing(inferpool_pool *pool, Job *job, bool frugal) {
    (void)job, (void)frugal;
    bool limited = pool->settings.limit_auto || pool->settings.limit != UNBOUNDED;
    return limited ? INFERPOOL_ERROR_LIMIT : INFERPOOL_ERROR_NO_MEMORY;
}

/* Past this, adding a few frames to a size cannot overflow. */
static inferpool_status admit(inferpool_pool *pool, Job *job) {
    inferpool_status status = INFERPOOL_OK;
    if (job->request.size > machine.largest_request)
        status = pool_retry_at_limit(pool, job, machine.largest_request, attempt_nothing);
    else if (peek(&pool->refusal_countdown) && pool_refuses_for_test(pool, &job->request))
        status = INFERPOOL_ERROR_LIMIT;
    return status == INFERPOOL_OK ? status : pool_report_failure(pool, status, &job->request);
}

static void prepare_contents(const BlockRequest *request, BlockGrant *grant) {
    if (request->zeroed) {
        memset((void *)grant->start, 0, grant->stale_head);
        memset((void *)(grant->start + grant->capacity - grant->stale_tail), 0, grant->stale_tail);
    }
    if (request->guarded) {
        debug_write_guard(grant->start, request->size);
        grant->capacity = request->size;
    }
}

static inferpool_status obtain(inferpool_pool *pool, Job *job) {
    BlockRequest *request = &job->request;
    request->alignment = larger(request->alignment, MIN_ALIGNMENT);
    request->guarded = atomic_load_explicit(&pool->debug, memory_order_acquire);
    inferpool_status status = is_small(request)
                                  ? carry_out(pool, job, attempt_small, request->size)
                                  : carry_out(pool, job, attempt_large, request->size);
    if (status != INFERPOOL_OK)
        return status;
    prepare_contents(request, &job->grant);
    if (pool_is_traced(pool))
        trace_event(TRACE_ALLOCATE, (void *)job->grant.start, request->size, request->tag);
    return INFERPOOL_OK;
}

static inferpool_status allocate(inferpool_pool *pool, BlockRequest request, void **block,
                                 size_t *capacity) {
    if (request.alignment & (request.alignment - 1) || request.alignment > MAX_ALIGNMENT)
        return fail(INFERPOOL_ERROR_ARGUMENT, "alignment %zu is not a power of two up to 1 GiB",
                    request.alignment);
    if (!tag_is_known(request.tag))
        return fail(INFERPOOL_ERROR_ARGUMENT, "tag %u is not from inferpool_tag_named",
                    request.tag);
    Job job = {.request = request};
    TRY(admit(pool, &job));
    inferpool_status status = obtain(pool, &job);
    if (status != INFERPOOL_OK)
        return pool_report_failure(pool, status, &request);
    *block = (void *)job.grant.start;
    if (capacity)
        *capacity = job.grant.capacity;
    return INFERPOOL_OK;
}

inferpool_status pool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                               inferpool_tag tag, void **block, size_t *capacity) {
    BlockRequest request = {.size = size, .alignment = alignment, .tag = tag};
    return allocate(pool, request, block, capacity);
}

inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block) {
    BlockRequest request = {.size = size, .alignment = alignment, .tag = tag, .zeroed = true};
    return allocate(pool, request, block, NULL);
}

bool pool_free_large(inferpool_pool *pool, uintptr_t address) {
    large_lock(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && shelf_withdraw(block);
    if (live) {
        Span freed = span_of(block);
        large_free(&pool->large, block);
        pool_cap_large_cache(pool, freed);
    }
    large_unlock(&pool->large);
    return live;
}

static inferpool_status resize_small(inferpool_pool *pool, Slab *slab, Job *job) {
    Shard *owner = small_lock_owner(&pool->small, slab);
    if (!owner)
        return INFERPOOL_ERROR_ARGUMENT;
    BlockInfo block;
    bool live = small_find_around(slab, job->resized, &block);
    if (live) {
        small_resize(owner, slab, &block, job->request.size);
        pool_note_small_live(pool, owner);
        job->grant.start = block.start;
    }
    brief_unlock(&owner->lock);
    return live ? INFERPOOL_OK : INFERPOOL_ERROR_ARGUMENT;
}

/* INFERPOOL_ERROR_NO_MEMORY means that it takes a copy. */
static inferpool_status resize_without_copy(inferpool_pool *pool, const BlockInfo *old, Job *job) {
    size_t size = job->request.size;
    Slab *slab = depot_slab_at(&pool->small.depot, old->start);
    if (old->guarded || (slab && (size > old->capacity || size >= LARGE_MIN)))
        return INFERPOOL_ERROR_NO_MEMORY;
    /* Another thread may take the old address as soon as the block has moved, so the record has
     * the free first, and the block back if it stayed. */
    if (pool_is_traced(pool))
        trace_event(TRACE_FREE, (void *)old->start, 0, 0);
    inferpool_status status =
        slab ? resize_small(pool, slab, job)
             : carry_out(pool, job, attempt_resize, excess_over(size, old->capacity));
    if (pool_is_traced(pool)) {
        bool done = status == INFERPOOL_OK;
        trace_event(TRACE_ALLOCATE, (void *)(done ? job->grant.start : old->start),
                    done ? size : old->size, old->tag);
    }
    return status;
}

static inferpool_status resize_by_copy(inferpool_pool *pool, const BlockInfo *old, Job *job) {
    TRY(obtain(pool, job));
    memcpy((void *)job->grant.start, (void *)old->start,
           smaller(job->request.size, old->guarded ? old->size : old->capacity));
    return inferpool_free(pool, (void *)old->start);
}

static inferpool_status resize(inferpool_pool *pool, const BlockInfo *old, Job *job) {
    /* A much smaller block is worth a copy, but at the limit it must still be able to shrink. */
    size_t size = larger(job->request.size, MIN_ALIGNMENT);
    if (size < LARGE_MIN && size <= old->capacity / 2 && !old->guarded &&
        resize_by_copy(pool, old, job) == INFERPOOL_OK)
        return INFERPOOL_OK;
    inferpool_status status = resize_without_copy(pool, old, job);
    return status == INFERPOOL_ERROR_NO_MEMORY ? resize_by_copy(pool, old, job) : status;
}

inferpool_status inferpool_reallocate(inferpool_pool *pool, size_t size, void **block) {
    if (!*block)
        return inferpool_allocate(pool, size, 0, INFERPOOL_UNTAGGED, block);
    BlockInfo old;
    if (!pool_describe(pool, (uintptr_t)*block, &old))
        return pool_report_misuse(pool, "reallocate", (uintptr_t)*block);
    Job job = {.request = {.size = size, .tag = old.tag}, .resized = old.start};
    TRY(admit(pool, &job));
    inferpool_status status = resize(pool, &old, &job);
    if (status == INFERPOOL_ERROR_ARGUMENT)
        return pool_report_misuse(pool, "reallocate", old.start);
    if (status != INFERPOOL_OK)
        return pool_report_failure(pool, status, &job.request);
    *block = (void *)job.grant.start;
    return INFERPOOL_OK;
}
