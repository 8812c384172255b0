/* Allocating and freeing, where it takes no new memory and no lock that all threads share.
 * Most calls end here; the others go on to blocks.c. Each stage is a function of its own, so that
 * the first ones save no registers for the later. */
#include "pool/blocks.h"
#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/lookup.h"
#include "pool/reaper.h"
#include "pool/stats.h"
#include "small/latest.h"

#define STAGE __attribute__((flatten, noinline))

static bool is_plain(const inferpool_pool *pool, size_t alignment) {
    return alignment <= MIN_ALIGNMENT && !(alignment & (alignment - 1)) &&
           !peek(&pool->refusal_countdown);
}

static inferpool_status deliver(const inferpool_pool *pool, BlockGrant grant, size_t size,
                                inferpool_tag tag, void **block, size_t *capacity) {
    *block = (void *)grant.start;
    if (capacity)
        *capacity = grant.capacity;
    if (pool_is_traced(pool))
        trace_event(TRACE_ALLOCATE, *block, size, tag);
    return INFERPOOL_OK;
}

STAGE static inferpool_status allocate_small(inferpool_pool *pool, size_t size, size_t alignment,
                                             inferpool_tag tag, unsigned options, void **block,
                                             size_t *capacity) {
    if (!tag_is_known(tag) || atomic_load_explicit(&pool->debug, memory_order_relaxed) ||
        budget_excess(&pool->budget))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    Shard *shard = &pool->small.shards[own_lane()];
    BlockRequest request = {.size = size, .alignment = MIN_ALIGNMENT, .tag = tag};
    BlockGrant grant;
    small_lock(&pool->small, shard);
    bool taken = small_take_warm(shard, &request, &grant);
    if (taken) {
        pool_note_small_live(pool, shard);
        if (pool_may_keep_idle(pool))
            small_remember(shard, &request, &grant);
    }
    brief_unlock(&shard->lock, LOCK_SHARD);
    if (!taken)
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    return deliver(pool, grant, size, tag, block, capacity);
}

/* An idle block had a known tag and no guard, and any change of settings frees it. */
static inferpool_status allocate(inferpool_pool *pool, size_t size, size_t alignment,
                                 inferpool_tag tag, unsigned options, void **block,
                                 size_t *capacity) {
    if (!is_plain(pool, alignment) || options & ~(INFERPOOL_OVERDRAW | INFERPOOL_PRIVATE_HUGE))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    size_t lane = own_lane();
    Shard *shard = &pool->small.shards[lane];
    BlockGrant grant;
    if (size < LARGE_MIN) {
        if (!pool_peak_covers(pool, shard, size) || !small_take_latest(shard, size, tag, &grant))
            return allocate_small(pool, size, alignment, tag, options, block, capacity);
    } else if (!pool_peak_covers(pool, shard, 0) ||
               !shelf_take(&pool->large.shelves[lane], size, tag, &grant)) {
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    }
    return deliver(pool, grant, size, tag, block, capacity);
}

STAGE inferpool_status inferpool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                                          inferpool_tag tag, void **block) {
    return allocate(pool, size, alignment, tag, 0, block, NULL);
}

STAGE inferpool_status inferpool_allocate_at_least(inferpool_pool *pool, size_t size,
                                                   size_t alignment, inferpool_tag tag,
                                                   void **block, size_t *capacity) {
    return allocate(pool, size, alignment, tag, 0, block, capacity);
}

STAGE inferpool_status inferpool_allocate_with(inferpool_pool *pool, size_t size, size_t alignment,
                                               inferpool_tag tag, unsigned options, void **block,
                                               size_t *capacity) {
    return allocate(pool, size, alignment, tag, options, block, capacity);
}

STAGE static bool free_small(inferpool_pool *pool, Slab *slab, uintptr_t address) {
    Shard *owner = small_lock_owner(&pool->small, slab);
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

static bool free_block(inferpool_pool *pool, uintptr_t address) {
    size_t lane = own_lane();
    if (small_put_back_latest(&pool->small.shards[lane], address))
        return true;
    Slab *slab = depot_slab_at(&pool->small.depot, address);
    if (slab)
        return free_small(pool, slab, address);
    return shelf_put_back(&pool->large.shelves[lane], address) || pool_free_large(pool, address);
}

STAGE inferpool_status inferpool_free(inferpool_pool *pool, void *block) {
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
    reaper_watch(pool);
    return INFERPOOL_OK;
}
