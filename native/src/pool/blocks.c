#include "pool/blocks.h"

#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/fork_shared.h"
#include "pool/release_thread.h"
#include "pool/stats.h"

#include <string.h>

#define MAX_ALIGNMENT ((size_t)1 << 30)

static inferpool_status attempt_small(inferpool_pool *pool, Allocation *allocation) {
    Shard *shard = allocation->shard;
    TRY(small_allocate(&pool->small, shard, &allocation->spec, &allocation->credit,
                       &allocation->made));
    pool_note_small_live(pool, shard);
    return INFERPOOL_OK;
}

/* Under one of the large heap's locks, so that the limits stand still. */
static bool is_reusable(const inferpool_pool *pool, const BlockSpec *spec) {
    return pool_may_keep_idle(pool) && !spec->guarded && spec->size >= LARGE_MIN &&
           !budget_checks_reuse(&pool->budget, spec->size);
}

static inferpool_status attempt_large(inferpool_pool *pool, Allocation *allocation) {
    TRY(large_allocate(&pool->large, &allocation->spec, allocation_backing(pool, allocation),
                       is_reusable(pool, &allocation->spec), &allocation->made));
    pool_note_large_live(pool);
    pool_cap_large_cache(pool, (Span){0});
    return INFERPOOL_OK;
}

/* Memory that is charged already needs no credit, and so no lock that is held over a move. */
static bool obtain_warm(inferpool_pool *pool, Allocation *allocation) {
    KEEP_ERRNO();
    large_lock_blocks(&pool->large);
    bool served = !budget_excess(&pool->budget) && !peek(&pool->making_room) &&
                  !budget_checks_reuse(&pool->budget, allocation->spec.size) &&
                  large_allocate_warm(&pool->large, &allocation->spec,
                                      is_reusable(pool, &allocation->spec), &allocation->made);
    if (served)
        pool_note_large_live(pool);
    large_unlock_blocks(&pool->large);
    if (served)
        release_thread_watch(pool);
    return served;
}

static void prepare_contents(const BlockSpec *spec, NewBlock *made) {
    if (spec->zeroed) {
        memset((void *)made->start, 0, made->stale_head);
        memset((void *)(made->start + made->capacity - made->stale_tail), 0, made->stale_tail);
    }
    if (spec->guarded) {
        debug_write_guard(made->start, spec->size);
        made->capacity = spec->size;
    }
}

inferpool_status pool_obtain(inferpool_pool *pool, Allocation *allocation) {
    BlockSpec *spec = &allocation->spec;
    spec->alignment = larger(spec->alignment, MIN_ALIGNMENT);
    spec->guarded = atomic_load_explicit(&pool->debug, memory_order_acquire);
    allocation->shard = is_small(spec) ? &pool->small.shards[own_shard()] : NULL;
    if (allocation->shard || !obtain_warm(pool, allocation))
        TRY(allocation_carry_out(pool, allocation,
                                 allocation->shard ? attempt_small : attempt_large));
    prepare_contents(spec, &allocation->made);
    if (pool_is_traced(pool))
        trace_event(TRACE_ALLOCATE, (void *)allocation->made.start, spec->size, spec->tag);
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
    Allocation allocation = {.spec = {.size = size, .alignment = alignment, .tag = tag}};
    TRY(allocation_begin(pool, &allocation, options));
    inferpool_status status = pool_obtain(pool, &allocation);
    if (status != INFERPOOL_OK)
        return allocation_report_failure(pool, &allocation, status);
    *block = (void *)allocation.made.start;
    if (capacity)
        *capacity = allocation.made.capacity;
    return INFERPOOL_OK;
}

inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block) {
    return pool_allocate(pool, size, alignment, tag, INFERPOOL_ZEROED, block, NULL);
}

static bool free_under_both_locks(inferpool_pool *pool, uintptr_t address) {
    large_lock_yielding(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && free_list_unenrol(&pool->large, block);
    if (live) {
        Span freed = span_of(block);
        fork_shared_includes(pool, block) ? fork_shared_free(pool, block)
                                          : large_free(&pool->large, block);
        pool_cap_large_cache(pool, freed);
        if (freed.size >= ALWAYS_MAPPED_BYTES)
            large_yield_to_rlimits(&pool->large);
    }
    large_unlock(&pool->large);
    return live;
}

static bool calls_the_kernel(const inferpool_pool *pool, const Extent *block) {
    return large_free_resets(&pool->large, block) || fork_shared_includes(pool, block) ||
           pool_is_capped(pool);
}

bool pool_free_large(inferpool_pool *pool, uintptr_t address) {
    KEEP_ERRNO();
    large_lock_blocks(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && free_list_unenrol(&pool->large, block);
    bool is_slow = live && calls_the_kernel(pool, block);
    if (live && !is_slow)
        large_free(&pool->large, block);
    large_unlock_blocks(&pool->large);
    return is_slow ? free_under_both_locks(pool, address) : live;
}
