/* A pool: two heaps under one budget. */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "admission/admission.h"
#include "large/large.h"
#include "settings/settings.h"
#include "small/small.h"
#include "spill/spill.h"
#include "trace/trace.h"

struct inferpool_pool {
    /* Copies of settings, read on every call without a lock. */
    atomic_size_t cache_cap, prealloc;
    atomic_bool debug, ever_debug, verbose, needs_release_thread;
    atomic_bool watched;   /* the release thread will visit it */
    atomic_bool polled;    /* that thread also polls the process's size: see outside.c */
    atomic_bool abandoned; /* its last reference went while blocks were live */
    atomic_bool refuse_persistently;
    atomic_bool needs_slow_path;   /* fast_path.c is skipped: see pool_choose_path */
    atomic_size_t unwatched_bytes; /* no release thread starts until this much has been live */
    atomic_size_t refusal_countdown;
    _Atomic double oversize;

    /* An estimate, off by up to LIVE_DRIFT for each shard. */
    _Alignas(CACHE_LINE) atomic_size_t small_live;
    atomic_size_t peak_live;
    atomic_size_t refusals;
    atomic_size_t making_room;  /* allocations in shortage.c; others must not take their room */
    atomic_size_t small_growth; /* since the large heap's cache was last evicted for it */
    atomic_size_t references;
    bool is_default;
    uint16_t forks_at_start; /* the large heap's `forks` when this process was forked */

    Budget budget;
    LargeHeap large;
    SmallHeap small;
    Spill spill;

    /* Changed under the registry's, the budget's and the heaps' locks; any will do to read. */
    Settings settings;
    /* Under the registry's lock. */
    inferpool_pool *next;
    uint64_t next_visit_ns, next_tick_ns, next_publish_ns;
    char publish_folder[1024]; /* or "" */
    char hooked[256];          /* the hooked runtimes, with a space between them */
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
    size_t wanted;          /* if it is spilled: a capacity that would save a later copy, or 0 */
    bool is_spilled;
    NewBlock made;
} Allocation;

/* Takes the large heap's locks and those of all shards, and frees all idle blocks. No block comes
 * or goes until pool_unlock. */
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

/* Call under pool_lock, after a change to anything that fast_path.c does not handle. */
static inline void pool_choose_path(inferpool_pool *pool) {
    pool->needs_slow_path = checker_present || pool->ever_debug || pool->cache_cap != UNBOUNDED ||
                            pool->abandoned || pool->refusal_countdown;
}

/* Whether the cache goes when the process grows beside it. Call under a lock that guards the
 * settings. */
static inline bool pool_cache_gives_way(const inferpool_pool *pool) {
    return pool->settings.release_after_ns != UNBOUNDED;
}

/* Whether each free must check the cache against a cap or the limit. */
static inline bool pool_is_capped(const inferpool_pool *pool) {
    return peek(&pool->cache_cap) != UNBOUNDED || budget_excess(&pool->budget);
}

/* Whether freed blocks may be left idle. Not in debug mode, where one from before the change would
 * be handed out again with no guard. Call under a heap's lock. */
static inline bool pool_may_keep_idle(const inferpool_pool *pool) {
    return !pool_is_capped(pool) && !atomic_load_explicit(&pool->debug, memory_order_relaxed);
}

#endif
