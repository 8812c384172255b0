#include "pool/cache.h"

#include "pool/stats.h"

#include <sched.h>

/* Each heap keeps this much cache however the other grows, so that small swings cost nothing. */
#define EXCHANGE_MIN ((size_t)8 << 20)

size_t pool_evict(inferpool_pool *pool, size_t bytes, bool keep_prealloc) {
    Frames *frames = &pool->large.frames;
    size_t keep = keep_prealloc ? frames->prealloc : 0;
    size_t released = frames_evict_cached(frames, bytes, keep);
    released += small_evict(&pool->small, excess_over(bytes, released));
    return released + frames_evict_partial(frames, excess_over(bytes, released), keep);
}

void pool_evict_unlocked(inferpool_pool *pool, size_t bytes, bool keep_prealloc) {
    pool_lock(pool);
    pool_evict(pool, bytes, keep_prealloc);
    pool_unlock(pool);
}

size_t inferpool_trim(inferpool_pool *pool) {
    size_t released = large_evict(&pool->large, SIZE_MAX);
    pool_lock(pool);
    released += pool_evict(pool, SIZE_MAX, true);
    large_tidy(&pool->large);
    pool_unlock(pool);
    os_trim_libc();
    return released;
}

void pool_drop_cache(inferpool_pool *pool) {
    pool_lock(pool);
    frames_evict_cached(&pool->large.frames, SIZE_MAX, pool->large.frames.prealloc);
    small_evict(&pool->small, SIZE_MAX);
    pool_unlock(pool);
}

bool pool_clear_if_empty(inferpool_pool *pool) {
    if (pool_live(pool))
        return false;
    pool_lock(pool);
    bool empty = pool_capacity(pool) == 0;
    if (empty) {
        small_evict(&pool->small, SIZE_MAX);
        large_clear(&pool->large);
    }
    pool_unlock(pool);
    return empty;
}

size_t pool_cache_excess(const inferpool_pool *pool) {
    size_t cap = peek(&pool->cache_cap), over_limit = budget_excess(&pool->budget);
    if (cap == UNBOUNDED)
        return over_limit;
    size_t unused_prealloc = excess_over(peek(&pool->prealloc), peek(&pool->large.usage.capacity));
    size_t allowed = pool_capacity(pool) + unused_prealloc + cap;
    return larger(over_limit, excess_over(peek(&pool->budget.charged), allowed));
}

void pool_cap_large_cache(inferpool_pool *pool, Span changed) {
    Frames *frames = &pool->large.frames;
    size_t spare = frames->resident - peek(&pool->large.usage.capacity);
    size_t excess = smaller(pool_cache_excess(pool), spare);
    if (!excess || frames->resident <= frames->prealloc)
        return;
    size_t released = frames_evict_cached(frames, excess, frames->prealloc);
    if (released < excess && changed.size)
        released += frames_evict_edges(frames, changed, frames->prealloc);
    frames_evict_partial(frames, excess_over(excess, released), frames->prealloc);
}

void pool_cap_small_cache(inferpool_pool *pool, Slab *freed_in) {
    if (pool_cache_excess(pool) && !small_evict_slab(&pool->small, freed_in))
        pool_evict_depot(pool, SLAB_SIZE);
}

/* The next two take slabs off their lists while the kernel releases them. They hold the large
 * heap's `frames` lock, which keeps pool_lock out meanwhile but delays no allocation from resident
 * memory. */

size_t pool_evict_depot(inferpool_pool *pool, size_t bytes) {
    locks_take_frames(&pool->large.frames.locks, false);
    size_t released = small_evict_depot(&pool->small, bytes);
    locks_drop_frames(&pool->large.frames.locks);
    return released;
}

bool pool_tick_small(inferpool_pool *pool) {
    bool waiting = small_age(&pool->small);
    for (bool more = true; more;) {
        locks_take_frames(&pool->large.frames.locks, false);
        more = small_release_due(&pool->small);
        locks_drop_frames(&pool->large.frames.locks);
        if (more)
            sched_yield();
    }
    return waiting;
}

void pool_exchange_cache(inferpool_pool *pool, size_t grown, bool small_grew) {
    if (!small_grew) {
        size_t spare = excess_over(peek(&pool->small.depot.warm_bytes), EXCHANGE_MIN);
        if (spare)
            pool_evict_depot(pool, smaller(spare, grown));
        return;
    }
    pool->small_growth += grown;
    if (pool->small_growth < EXCHANGE_MIN)
        return;
    large_evict(&pool->large, atomic_exchange(&pool->small_growth, 0));
}
