/* Allocating, resizing and freeing. */
#include "base/error.h"
#include "pool/pool.h"
#include "pool/reaper.h"
#include "trace.h"

#include <string.h>

#define MAX_ALIGNMENT ((size_t)1 << 30)
#define FLATTENED __attribute__((flatten))
#define OUT_OF_LINE __attribute__((noinline))

static bool is_traced(const inferpool_pool *pool) {
    return atomic_load_explicit(&traced_pool, memory_order_acquire) == pool;
}

/* A cap below one frame would have each partly used frame broken up as soon as it is filled. */
static bool is_frugal(const inferpool_pool *pool) {
    return peek(&pool->cache_cap) < machine.frame;
}

/* The attempts run under the lock of their heap. */

static inferpool_status attempt_small(inferpool_pool *pool, Job *job, bool frugal) {
    (void)frugal;
    Shard *shard = small_own_shard(&pool->small);
    TRY(small_allocate(&pool->small, shard, &job->request, &job->grant));
    pool_note_small_live(pool, shard);
    return INFERPOOL_OK;
}

static inferpool_status attempt_large(inferpool_pool *pool, Job *job, bool frugal) {
    TRY(large_allocate(&pool->large, &job->request, frugal, &job->grant));
    pool_note_large_live(pool, job->request.size);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

static inferpool_status attempt_resize(inferpool_pool *pool, Job *job, bool frugal) {
    Extent *block = large_find(&pool->large, job->resized);
    if (!block)
        return INFERPOOL_ERROR_ARGUMENT;
    size_t change = job->request.size - block->requested;
    TRY(large_resize(&pool->large, block, job->request.size, frugal, &job->grant));
    pool_note_large_live(pool, change);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

static inline inferpool_status carry_out(inferpool_pool *pool, Job *job, Attempt attempt,
                                         size_t growth) {
    bool small = attempt == attempt_small;
    pthread_mutex_t *lock = small ? &small_own_shard(&pool->small)->lock : &pool->large.lock;
    pthread_mutex_lock(lock);
    inferpool_status status = attempt(pool, job, is_frugal(pool));
    pthread_mutex_unlock(lock);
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
    if (is_traced(pool))
        trace_event(TRACE_ALLOCATE, (void *)job->grant.start, request->size, request->tag);
    return INFERPOOL_OK;
}

OUT_OF_LINE static inferpool_status allocate(inferpool_pool *pool, BlockRequest request,
                                             void **block, size_t *capacity) {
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

static bool is_plain(const inferpool_pool *pool, size_t size, size_t alignment, inferpool_tag tag) {
    return size < LARGE_MIN && alignment <= MIN_ALIGNMENT && !(alignment & (alignment - 1)) &&
           tag_is_known(tag) && !peek(&pool->refusal_countdown) && !is_traced(pool) &&
           !atomic_load_explicit(&pool->debug, memory_order_relaxed);
}

/* Most calls want a small block on pages that are already charged. They skip the Job, whose
 * copies cost more than the allocation. */
static bool take_warm_slot(inferpool_pool *pool, const BlockRequest *request, BlockGrant *grant) {
    Shard *shard = small_own_shard(&pool->small);
    pthread_mutex_lock(&shard->lock);
    bool taken = small_take_warm(&pool->small, shard, request, grant);
    if (taken)
        pool_note_small_live(pool, shard);
    pthread_mutex_unlock(&shard->lock);
    return taken;
}

inferpool_status inferpool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                                    inferpool_tag tag, void **block) {
    return inferpool_allocate_at_least(pool, size, alignment, tag, block, NULL);
}

inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block) {
    BlockRequest request = {.size = size, .alignment = alignment, .tag = tag, .zeroed = true};
    return allocate(pool, request, block, NULL);
}

FLATTENED inferpool_status inferpool_allocate_at_least(inferpool_pool *pool, size_t size,
                                                       size_t alignment, inferpool_tag tag,
                                                       void **block, size_t *capacity) {
    BlockGrant grant;
    if (!is_plain(pool, size, alignment, tag) ||
        !take_warm_slot(pool, &(BlockRequest){.size = size, .alignment = MIN_ALIGNMENT, .tag = tag},
                        &grant))
        return allocate(pool, (BlockRequest){.size = size, .alignment = alignment, .tag = tag},
                        block, capacity);
    *block = (void *)grant.start;
    if (capacity)
        *capacity = grant.capacity;
    return INFERPOOL_OK;
}

FLATTENED static bool free_small(inferpool_pool *pool, Slab *slab, uintptr_t address) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return false;
    BlockInfo block;
    bool live = small_find_around(slab, address, &block) && block.start == address;
    if (live) {
        small_free(&pool->small, owner, slab, &block);
        pool_note_small_live(pool, owner);
    }
    pthread_mutex_unlock(&owner->lock);
    return live;
}

OUT_OF_LINE static bool free_large(inferpool_pool *pool, uintptr_t address) {
    pthread_mutex_lock(&pool->large.lock);
    Extent *block = large_find(&pool->large, address);
    if (block) {
        pool->live_estimate -= block->requested;
        Span freed = span_of(block);
        large_free(&pool->large, block);
        pool_cap_large_cache(pool, freed);
    }
    pthread_mutex_unlock(&pool->large.lock);
    return block;
}

inferpool_status inferpool_free(inferpool_pool *pool, void *block) {
    uintptr_t address = (uintptr_t)block;
    if (!block)
        return INFERPOOL_OK;
    BlockInfo found;
    if (pool->ever_debug && pool_describe(pool, address, &found) && found.guarded)
        debug_check_and_poison(&found);
    if (is_traced(pool))
        trace_event(TRACE_FREE, block, 0, 0);
    Slab *slab = depot_slab_at(&pool->small.depot, address);
    if (!(slab ? free_small(pool, slab, address) : free_large(pool, address)))
        return pool_report_misuse(pool, "free", address);
    if (slab && pool_cache_excess(pool))
        small_shed_slab(&pool->small, slab);
    reaper_watch(pool);
    return INFERPOOL_OK;
}

static inferpool_status resize_small(inferpool_pool *pool, Slab *slab, Job *job) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return INFERPOOL_ERROR_ARGUMENT;
    BlockInfo block;
    bool live = small_find_around(slab, job->resized, &block);
    if (live) {
        small_resize(owner, slab, &block, job->request.size);
        pool_note_small_live(pool, owner);
        job->grant.start = block.start;
    }
    pthread_mutex_unlock(&owner->lock);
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
    if (is_traced(pool))
        trace_event(TRACE_FREE, (void *)old->start, 0, 0);
    inferpool_status status =
        slab ? resize_small(pool, slab, job)
             : carry_out(pool, job, attempt_resize, excess_over(size, old->capacity));
    if (is_traced(pool)) {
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
