/* Allocating and freeing, where it takes no new memory and no lock that all threads share.
 * The other calls go on to blocks.c. Each stage is a function of its own, so that the first ones
 * save no registers for the later. */
#include "pool/warm.h"

#include "pool/blocks.h"
#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/lookup.h"
#include "pool/release_thread.h"
#include "pool/stats.h"

#define STAGE __attribute__((flatten, noinline))

static bool is_plain(const inferpool_pool *pool, size_t alignment) {
    return alignment <= MIN_ALIGNMENT && !(alignment & (alignment - 1)) &&
           !peek(&pool->refusal_countdown);
}

static inferpool_status deliver(const inferpool_pool *pool, NewBlock made, size_t size,
                                inferpool_tag tag, void **block, size_t *capacity) {
    *block = (void *)made.start;
    if (capacity)
        *capacity = made.capacity;
    if (pool_is_traced(pool))
        trace_event(TRACE_ALLOCATE, *block, size, tag);
    return INFERPOOL_OK;
}

STAGE static inferpool_status allocate_small(inferpool_pool *pool, size_t size, size_t alignment,
                                             inferpool_tag tag, unsigned options, void **block,
                                             size_t *capacity) {
    if (atomic_load_explicit(&pool->debug, memory_order_relaxed) || budget_excess(&pool->budget))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    Shard *shard = &pool->small.shards[own_shard()];
    BlockSpec spec = {.size = size, .alignment = MIN_ALIGNMENT, .tag = tag};
    NewBlock made;
    brief_lock(&shard->lock, LOCK_SHARD);
    bool taken = small_take_warm(shard, &spec, &made);
    if (taken)
        pool_note_small_live(pool, shard);
    brief_unlock(&shard->lock, LOCK_SHARD);
    if (!taken)
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    return deliver(pool, made, size, tag, block, capacity);
}

/* No block is idle in debug mode or past the limit: a change of settings or an overdraft frees it.
 */
STAGE inferpool_status pool_allocate_warm(inferpool_pool *pool, size_t size, size_t alignment,
                                          inferpool_tag tag, unsigned options, void **block,
                                          size_t *capacity) {
    if (!is_plain(pool, alignment) || options & ~OPTIONS_FOR_NEW_MEMORY || !tag_is_known(tag))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    if (size < LARGE_MIN)
        return allocate_small(pool, size, alignment, tag, options, block, capacity);
    size_t shard_index = own_shard();
    const Extent *idle = pool_peak_covers(pool, shard_drift(&pool->small.shards[shard_index]))
                             ? free_list_take(&pool->large.free_lists[shard_index], size, tag)
                             : NULL;
    if (!idle)
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    NewBlock made = {.start = idle->start, .capacity = idle->size};
    return deliver(pool, made, size, tag, block, capacity);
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

static bool free_block(inferpool_pool *pool, uintptr_t address) {
    Slab *slab = depot_slab_at(&pool->small.depot, address);
    if (slab)
        return free_small(pool, slab, address);
    Extent *block = large_block_near(&pool->large, address);
    return block && (free_list_put_back(pool->large.free_lists, block, address) ||
                     pool_free_large(pool, address));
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
