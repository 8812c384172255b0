#include "pool/blocks.h"

#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/heritage.h"
#include "pool/reaper.h"
#include "pool/stats.h"

#include <string.h>

#define MAX_ALIGNMENT ((size_t)1 << 30)

static inferpool_status attempt_small(inferpool_pool *pool, Job *job) {
    Shard *shard = job->shard;
    TRY(small_allocate(&pool->small, shard, &job->request, &job->credit, &job->grant));
    pool_note_small_live(pool, shard);
    return INFERPOOL_OK;
}

/* Under one of the large heap's locks, so that the limits stand still. */
static bool is_reusable(const inferpool_pool *pool, const BlockRequest *request) {
    return pool_may_keep_idle(pool) && !request->guarded && request->size >= LARGE_MIN &&
           !budget_checks_reuse(&pool->budget, request->size);
}

static inferpool_status attempt_large(inferpool_pool *pool, Job *job) {
    TRY(large_allocate(&pool->large, &job->request, job_backing(pool, job),
                       is_reusable(pool, &job->request), &job->grant));
    pool_note_large_live(pool);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

/* Memory that is charged already needs no credit, and so no lock that is held over a move. */
static bool obtain_warm(inferpool_pool *pool, Job *job) {
    KEEP_ERRNO();
    large_lock_blocks(&pool->large);
    bool served = !budget_excess(&pool->budget) && !peek(&pool->pressed_jobs) &&
                  !budget_checks_reuse(&pool->budget, job->request.size) &&
                  large_allocate_warm(&pool->large, &job->request, is_reusable(pool, &job->request),
                                      &job->grant);
    if (served)
        pool_note_large_live(pool);
    large_unlock_blocks(&pool->large);
    if (served)
        reaper_watch(pool);
    return served;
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

inferpool_status pool_obtain(inferpool_pool *pool, Job *job) {
    BlockRequest *request = &job->request;
    request->alignment = larger(request->alignment, MIN_ALIGNMENT);
    request->guarded = atomic_load_explicit(&pool->debug, memory_order_acquire);
    job->shard = is_small(request) ? &pool->small.shards[own_lane()] : NULL;
    if (job->shard || !obtain_warm(pool, job))
        TRY(job_carry_out(pool, job, job->shard ? attempt_small : attempt_large));
    prepare_contents(request, &job->grant);
    if (pool_is_traced(pool))
        trace_event(TRACE_ALLOCATE, (void *)job->grant.start, request->size, request->tag);
    return INFERPOOL_OK;
}

inferpool_status pool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                               inferpool_tag tag, unsigned options, void **block,
                               size_t *capacity) {
    if (alignment & (alignment - 1) || alignment > MAX_ALIGNMENT)
        return fail(INFERPOOL_ERROR_ARGUMENT, "alignment %zu is not a power of two up to 1 GiB",
                    alignment);
    if (!tag_is_known(tag))
        return fail(INFERPOOL_ERROR_ARGUMENT, "tag %u is not from inferpool_tag_named", tag);
    Job job = {.request = {.size = size, .alignment = alignment, .tag = tag}};
    TRY(job_begin(pool, &job, options));
    inferpool_status status = pool_obtain(pool, &job);
    if (status != INFERPOOL_OK)
        return job_report_failure(pool, &job, status);
    *block = (void *)job.grant.start;
    if (capacity)
        *capacity = job.grant.capacity;
    return INFERPOOL_OK;
}

inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block) {
    return pool_allocate(pool, size, alignment, tag, INFERPOOL_ZEROED, block, NULL);
}

static bool free_under_both_locks(inferpool_pool *pool, uintptr_t address) {
    large_lock_loosely(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && shelf_withdraw(&pool->large, block);
    if (live) {
        Span freed = span_of(block);
        heritage_includes(pool, block) ? heritage_free(pool, block)
                                       : large_free(&pool->large, block);
        pool_cap_large_cache(pool, freed);
        if (freed.size >= ALWAYS_MAPPED_BYTES)
            large_yield_to_rlimits(&pool->large);
    }
    large_unlock(&pool->large);
    return live;
}

static bool calls_the_kernel(const inferpool_pool *pool, const Extent *block) {
    return large_free_resets(&pool->large, block) || heritage_includes(pool, block) ||
           pool_is_capped(pool);
}

bool pool_free_large(inferpool_pool *pool, uintptr_t address) {
    KEEP_ERRNO();
    large_lock_blocks(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && shelf_withdraw(&pool->large, block);
    bool is_slow = live && calls_the_kernel(pool, block);
    if (live && !is_slow)
        large_free(&pool->large, block);
    large_unlock_blocks(&pool->large);
    return is_slow ? free_under_both_locks(pool, address) : live;
}
