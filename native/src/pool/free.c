#include "pool/free.h"

#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/fork_shared.h"
#include "pool/lookup.h"
#include "pool/release_thread.h"
#include "pool/stats.h"

static bool free_under_both_locks(inferpool_pool *pool, uintptr_t address) {
    large_lock_yielding(&pool->large);
    Extent *block = large_find(&pool->large, address);
    bool live = block && free_list_unenrol(&pool->large, block);
    if (live) {
        Span freed = span_of(block);
        fork_shared_includes(pool, block) ? fork_shared_free(pool, block)
                                          : large_free(&pool->large, block);
        pool_cap_large_cache(pool, freed);
        if (freed.size >= ALWAYS_MAPPED_BYTES) {
            large_yield_to_rlimits(&pool->large);
            if (pool_cache_gives_way(pool))
                frames_evict_for_unwritten(&pool->large.frames);
        }
    }
    large_unlock(&pool->large);
    return live;
}

static bool calls_the_kernel(const inferpool_pool *pool, const Extent *block) {
    return large_free_resets(&pool->large, block) || fork_shared_includes(pool, block) ||
           pool_is_capped(pool);
}

/* Returns whether a live block started at `address`. */
OFF_THE_WARM_PATH static bool free_large(inferpool_pool *pool, uintptr_t address) {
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

STAGE static bool free_small(inferpool_pool *pool, Slab *slab, uintptr_t address) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return false;
    bool live = small_free(&pool->small, owner, slab, address);
    if (live)
        pool_note_small_free(pool, owner);
    brief_unlock(&owner->lock, LOCK_SHARD);
    if (live && pool_is_capped(pool))
        pool_cap_small_cache(pool, slab);
    return live;
}

OFF_THE_WARM_PATH static bool free_spilled(inferpool_pool *pool, uintptr_t address) {
    bool was_live = spill_free(&pool->spill, address);
    if (was_live && pool_is_traced(pool))
        trace_spill(pool->spill.bytes);
    return was_live;
}

static bool free_block(inferpool_pool *pool, uintptr_t address) {
    Slab *slab = depot_slab_at(&pool->small.depot, address);
    if (slab)
        return free_small(pool, slab, address);
    Extent *block = large_block_near(&pool->large, address);
    if (!block)
        return free_spilled(pool, address);
    size_t size = block->asked_size;
    bool was_live =
        free_list_put_back(pool->large.free_lists, block, address) || free_large(pool, address);
    if (was_live)
        pool_meter(pool, -(ptrdiff_t)size);
    return was_live;
}

STAGE inferpool_status pool_free(inferpool_pool *pool, void *block) {
    uintptr_t address = (uintptr_t)block;
    if (!block)
        return INFERPOOL_OK;
    if (pool->ever_debug)
        debug_check_and_poison(pool, address);
    if (pool_is_traced(pool))
        trace_event(TRACE_FREE, block, 0, 0);
    if (!free_block(pool, address))
        return pool_report_misuse(pool, "free", address);
    if (atomic_load_explicit(&pool->abandoned, memory_order_relaxed) && pool_clear_if_empty(pool))
        return INFERPOOL_OK;
    release_thread_watch(pool);
    return INFERPOOL_OK;
}
