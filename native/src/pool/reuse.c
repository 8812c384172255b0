/* Serving an allocation from an idle large block or a resident small slot, under no lock that all
 * threads share. Whatever this cannot serve goes on to allocation.c. */
#include "pool/reuse.h"

#include "pool/allocation.h"
#include "pool/stats.h"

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

/* This need not test for debug mode or an overdraft, since both begin by emptying the free
 * lists. */
STAGE inferpool_status pool_allocate_warm(inferpool_pool *pool, size_t size, size_t alignment,
                                          inferpool_tag tag, unsigned options, void **block,
                                          size_t *capacity) {
    if (!is_plain(pool, alignment) || options & ~OPTIONS_FOR_NEW_MEMORY || !tag_is_known(tag))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    if (size < LARGE_MIN)
        return allocate_small(pool, size, alignment, tag, options, block, capacity);
    if (meter_is_on(&pool->budget) && !meter_covers(size))
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    size_t shard_index = own_shard();
    const Extent *idle = pool_peak_covers(pool, shard_drift(&pool->small.shards[shard_index]))
                             ? free_list_take(&pool->large.free_lists[shard_index], size, tag)
                             : NULL;
    if (!idle)
        return pool_allocate(pool, size, alignment, tag, options, block, capacity);
    NewBlock made = {.start = idle->start, .capacity = idle->size};
    pool_meter(pool, (ptrdiff_t)size);
    return deliver(pool, made, size, tag, block, capacity);
}
