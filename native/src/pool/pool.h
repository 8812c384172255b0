/* A pool: two heaps under one budget.
 * Lock order: set-up, trace, registry, then within a pool large, shards, depot; last a shelf's
 * or the reaper's. */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "base/cgroup.h"
#include "large/large.h"
#include "settings/settings.h"
#include "small/small.h"
#include "trace.h"

struct inferpool_pool {
    /* Copies of settings, read on every call without a lock. */
    atomic_size_t cache_cap, prealloc;
    atomic_bool debug, ever_debug, verbose, needs_reaper;
    atomic_bool watched; /* the reaper will come by */
    atomic_bool refuse_persistently;
    atomic_size_t refusal_countdown;
    _Atomic double oversize;

    _Alignas(CACHE_LINE) atomic_size_t small_live; /* within LIVE_DRIFT a shard of the truth */
    atomic_size_t peak_live;
    atomic_size_t refusals;
    atomic_size_t small_growth; /* since cached frames were last given up for it */
    atomic_size_t references;

    Budget budget;
    LargeHeap large;
    SmallHeap small;

    /* Changed under the registry's lock and the heaps' locks together; either will do to read. */
    Settings settings;
    Cgroup cgroup;
    /* Under pool_lock, from the last look at the container: its limit, and the pool's share. */
    size_t container_limit, container_ceiling;
    /* Under the registry's lock. */
    inferpool_pool *next;
    uint64_t next_tick_ns, next_publish_ns;
    char publish_folder[1024]; /* or "" */
};

/* The large heap's lock and those of all shards: no block comes or goes meanwhile, and none
 * is idle. */
void pool_lock(inferpool_pool *pool);
void pool_unlock(inferpool_pool *pool);

/* Guards the default pool's creation and every change of settings. */
extern pthread_mutex_t setup_lock;
/* Guards the list of pools; a pool on it stays alive while this is held. */
extern pthread_mutex_t registry_lock;
extern inferpool_pool *registered_pools;

static inline bool pool_is_traced(const inferpool_pool *pool) {
    return atomic_load_explicit(&traced_pool, memory_order_acquire) == pool;
}

/* Under a heap's lock. With a cap each free has to look at the cache, and in debug mode a block
 * that was handed out just before the change must not be handed out again with no guard. */
static inline bool pool_may_keep_idle(const inferpool_pool *pool) {
    return peek(&pool->cache_cap) == UNBOUNDED &&
           !atomic_load_explicit(&pool->debug, memory_order_relaxed);
}

/* blocks.c. With no lock. */

OFF_THE_WARM_PATH inferpool_status pool_allocate(inferpool_pool *pool, size_t size,
                                                 size_t alignment, inferpool_tag tag, void **block,
                                                 size_t *capacity);
/* Returns whether a live block started at `address`. */
OFF_THE_WARM_PATH bool pool_free_large(inferpool_pool *pool, uintptr_t address);

/* stats.c. These take no lock. */

size_t pool_live(const inferpool_pool *pool);
size_t pool_capacity(const inferpool_pool *pool);
/* Call with the shard's lock, or for a large block the large heap's, after live bytes changed. */
void pool_note_small_live(inferpool_pool *pool, Shard *shard);
void pool_note_small_free(inferpool_pool *pool, Shard *shard);
void pool_note_large_live(inferpool_pool *pool);
/* Whether the peak of live bytes stands if all idle large blocks, and `more`, become live. Only
 * then is an idle block reused, so reuse writes nothing that threads share, and live bytes cannot
 * rise unseen while a new peak is being added up. `shard` is the caller's. */
bool pool_peak_covers(const inferpool_pool *pool, const Shard *shard, size_t more);
void pool_print_summary(inferpool_pool *pool);

/* cache.c. */

/* Under pool_lock: releases `bytes` or a little more, the cheapest first. */
size_t pool_shed(inferpool_pool *pool, size_t bytes, bool keep_prealloc);
size_t pool_cache_excess(const inferpool_pool *pool);
/* Under the large heap's lock: releases what is over the cache cap. A span that has just been
 * freed, if one is given, spares it a search. */
void pool_cap_large_cache(inferpool_pool *pool, Span changed);
/* With no lock: the same after a small block's free. */
OFF_THE_WARM_PATH void pool_cap_small_cache(inferpool_pool *pool, Slab *freed_in);
/* With no lock: one heap has grown, so the other gives up as much of its cache. */
void pool_exchange_cache(inferpool_pool *pool, size_t grown, bool small_grew);

/* limit.c. */

typedef struct Job {
    BlockRequest request;
    uintptr_t resized; /* the block whose size is to change */
    Shard *shard;      /* for a small block */
    BlockGrant grant;
} Job;

typedef inferpool_status (*Attempt)(inferpool_pool *pool, Job *job, bool frugal);
/* With no lock, once an attempt has met the limit: makes room for `bytes` and tries again under
 * pool_lock. A refusal sets the message. */
inferpool_status pool_retry_at_limit(inferpool_pool *pool, Job *job, size_t bytes, Attempt attempt);
/* Counts a refusal, or sets the message for a failure of the system. */
inferpool_status pool_report_failure(inferpool_pool *pool, inferpool_status status,
                                     const BlockRequest *request);
bool pool_refuses_for_test(inferpool_pool *pool, const BlockRequest *request);
/* For limit=auto, under the registry's lock. */
bool pool_container_is_tight(const inferpool_pool *pool);

/* lookup.c. */

/* Finds the live block that starts at `address`. Takes and drops the lock that guards it. */
bool pool_describe(inferpool_pool *pool, uintptr_t address, BlockInfo *block);
/* Says why `address` is not a live block, in the last error and on standard error. */
OFF_THE_WARM_PATH inferpool_status pool_report_misuse(inferpool_pool *pool, const char *action,
                                                      uintptr_t address);

/* debug.c. */

void debug_write_guard(uintptr_t start, size_t size);
/* Before a free. Ends the process if the block has a guard that was overwritten. */
OFF_THE_WARM_PATH void debug_check_and_poison(inferpool_pool *pool, uintptr_t address);

/* publish.c. Under the registry's lock. */

bool pool_publish(inferpool_pool *pool);

/* tags.c. */

bool tag_is_known(inferpool_tag tag);

#endif
