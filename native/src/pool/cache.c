/* Giving unused memory back on demand. The reaper does it by time. */
#include "pool/pool.h"

/* Each heap keeps this much cache however the other grows, so that small swings cost nothing. */
#define EXCHANGE_MIN ((size_t)8 << 20)

size_t pool_shed(inferpool_pool *pool, size_t bytes, bool keep_prealloc) {
    Frames *frames = &pool->large.frames;
    size_t keep = keep_prealloc ? frames->prealloc : 0;
    size_t released = frames_shed_cached(frames, bytes, keep);
    released += small_shed(&pool->small, excess_over(bytes, released));
    return released + frames_shed_partial(frames, excess_over(bytes, released), keep);
}

size_t inferpool_trim(inferpool_pool *pool) {
    pool_lock(pool);
    size_t released = pool_shed(pool, SIZE_MAX, true);
    large_tidy(&pool->large);
    pool_unlock(pool);
    os_trim_libc();
    return released;
}

void inferpool_private_trim_libc(void) {
    os_trim_libc();
}

size_t pool_cache_excess(const inferpool_pool *pool) {
    size_t cap = peek(&pool->cache_cap);
    if (cap == UNBOUNDED)
        return 0;
    size_t unused_prealloc = excess_over(peek(&pool->prealloc), peek(&pool->large.usage.capacity));
    return excess_over(peek(&pool->budget.resident), pool_capacity(pool) + unused_prealloc + cap);
}

void pool_cap_large_cache(inferpool_pool *pool, Span changed) {
    Frames *frames = &pool->large.frames;
    size_t spare = frames->resident - peek(&pool->large.usage.capacity);
    size_t excess = smaller(pool_cache_excess(pool), spare);
    if (!excess || frames->resident <= frames->prealloc)
        return;
    size_t released = frames_shed_cached(frames, excess, frames->prealloc);
    if (released < excess && changed.size)
        released += frames_shed_edges(frames, changed, frames->prealloc);
    frames_shed_partial(frames, excess_over(excess, released), frames->prealloc);
}

void pool_cap_small_cache(inferpool_pool *pool, Slab *freed_in) {
    if (pool_cache_excess(pool))
        small_shed_slab(&pool->small, freed_in);
}

void pool_exchange_cache(inferpool_pool *pool, size_t grown, bool small_grew) {
    if (!small_grew) {
        size_t spare = excess_over(peek(&pool->small.depot.warm_bytes), EXCHANGE_MIN);
        if (spare)
            small_shed_depot(&pool->small, smaller(spare, grown));
        return;
    }
    pool->small_growth += grown;
    if (pool->small_growth < EXCHANGE_MIN)
        return;
    Frames *frames = &pool->large.frames;
    large_lock(&pool->large);
    shelves_free_idle(&pool->large);
    frames_shed_cached(frames, atomic_exchange(&pool->small_growth, 0), frames->prealloc);
    large_unlock(&pool->large);
}
