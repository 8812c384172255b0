/* A pool: two heaps under one budget. */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "admission/admission.h"
#include "large/large.h"
#include "settings/settings.h"
#include "small/small.h"
#include "trace/trace.h"

struct inferpool_pool {
    /* Copies of settings, read on every call without a lock. */
    atomic_size_t cache_cap, prealloc;
    atomic_bool debug, ever_debug, verbose, needs_release_thread;
    atomic_bool watched;   /* the release thread will come by */
    atomic_bool polled;    /* often enough to see the process grow */
    atomic_bool abandoned; /* its last reference went while blocks were live */
    atomic_bool refuse_persistently;
    atomic_bool needs_slow_path;   /* from fast_path.c: see pool_choose_path */
    atomic_size_t unwatched_bytes; /* that may be live before the release thread is first started */
    atomic_size_t refusal_countdown;
    _Atomic double oversize;

    _Alignas(CACHE_LINE) atomic_size_t small_live; /* within LIVE_DRIFT a shard of the truth */
    atomic_size_t peak_live;
    atomic_size_t refusals;
    atomic_size_t making_room;  /* that are making room: no other may take it from them */
    atomic_size_t small_growth; /* since cached frames were last given up for it */
    atomic_size_t references;
    bool is_default;
    uint16_t forks_at_start; /* the large heap's, when this process was forked */

    Budget budget;
    LargeHeap large;
    SmallHeap small;

    /* Changed under the registry's, the budget's and the heaps' locks; any will do to read. */
    Settings settings;
    /* Under the registry's lock. */
    inferpool_pool *next;
    uint64_t next_visit_ns, next_tick_ns, next_publish_ns;
    char publish_folder[1024]; /* or "" */
    char hooked[256];          /* the runtimes that are, with a space between them */
};

/* One allocation or reallocation, on its way through the budget and a heap. */
typedef struct Allocation {
    BlockSpec spec;
    Policy policy;
    uintptr_t resized; /* the block to resize without a copy, or 0 for a new block */
    bool shrinks;
    bool may_wait; /* for other requests. A resize never does: its owner relies on the GIL */
    Shard *shard;  /* for a small block, else NULL */
    Credit credit;
    unsigned failed_offers; /* see shortage.c */
    NewBlock made;
} Allocation;

/* The large heap's locks and those of all shards: no block comes or goes meanwhile, and none
 * is idle. */
static inline void pool_lock(inferpool_pool *pool) {
    large_lock(&pool->large);
    free_lists_clear(&pool->large);
    small_lock_shards(&pool->small);
}

static inline void pool_unlock(inferpool_pool *pool) {
    small_unlock_shards(&pool->small);
    large_unlock(&pool->large);
}

static inline bool pool_is_traced(const inferpool_pool *pool) {
    return atomic_load_explicit(&traced_pool, memory_order_acquire) == pool;
}

/* Tells admission that the calling thread has taken or freed large blocks. With no lock held. */
static inline void pool_meter(const inferpool_pool *pool, ptrdiff_t bytes) {
    if (meter_is_on(&pool->budget))
        meter_report(bytes);
}

/* Under pool_lock, after a change to what calls must look at. */
static inline void pool_choose_path(inferpool_pool *pool) {
    pool->needs_slow_path = checker_present || pool->ever_debug || pool->cache_cap != UNBOUNDED ||
                            pool->abandoned || pool->refusal_countdown;
}

/* Whether the cache goes when the process grows beside it. Call under a lock that guards the
 * settings. */
static inline bool pool_cache_gives_way(const inferpool_pool *pool) {
    return pool->settings.release_after_ns != UNBOUNDED;
}

/* Whether each free has to look at the cache. */
static inline bool pool_is_capped(const inferpool_pool *pool) {
    return peek(&pool->cache_cap) != UNBOUNDED || budget_excess(&pool->budget);
}

/* Under a heap's lock. In debug mode a block that was handed out just before the change must not
 * be handed out again with no guard. */
static inline bool pool_may_keep_idle(const inferpool_pool *pool) {
    return !pool_is_capped(pool) && !atomic_load_explicit(&pool->debug, memory_order_relaxed);
}

#endif
