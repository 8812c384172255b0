#include "pool/maintenance.h"

#include "budget/watch.h"
#include "ledger/account.h"
#include "pool/cache.h"
#include "pool/libc_trim.h"
#include "pool/outside.h"
#include "pool/publish.h"
#include "pool/registry.h"
#include "pool/stats.h"

#define CONTAINER_POLL (100 * MILLISECOND)
#define PROMOTION_POLL (2 * MILLISECOND)
#define PUBLISH_GAP (250 * MILLISECOND)

/* Evicts the cache if the shared room is short. Returns whether a cache is left, and so must be
 * watched further. */
static bool yield_if_tight(inferpool_pool *pool) {
    bool tight = watch_is_tight(&pool->budget);
    if (tight)
        large_evict(&pool->large, SIZE_MAX);
    pool_lock(pool);
    if (tight)
        pool_evict(pool, SIZE_MAX, true);
    const Frames *frames = &pool->large.frames;
    size_t spare =
        excess_over(frames->resident, larger(peek(&pool->large.usage.capacity), frames->prealloc));
    /* With release_after=never, spare pages in partly used frames stay too, and so count as
     * cache. */
    bool keeps_parts = pool->budget.is_member && pool->settings.release_after_ns == UNBOUNDED &&
                       spare > machine.frame;
    bool cached = (frames->resident > frames->prealloc && frames_cached_count(frames)) ||
                  peek(&pool->small.depot.warm_bytes) || keeps_parts;
    pool_unlock(pool);
    return cached && !tight;
}

/* Returns when to call again: `next`, or sooner if the shared room must be watched. */
static uint64_t watch_shared_room(inferpool_pool *pool, uint64_t now, uint64_t next) {
    Budget *budget = &pool->budget;
    next = smaller(next, watch_refresh(budget, now));
    if (budget_is_shared(budget) && yield_if_tight(pool))
        next = smaller(next, now + (budget->limits.container ? CONTAINER_POLL : SECOND));
    if (next == NEVER && budget->is_member)
        watch_note_rest(budget);
    return next;
}

static void answer_siblings(inferpool_pool *pool) {
    Ask ask = account_take_ask();
    if (!ask.account)
        return;
    size_t given = large_evict(&pool->large, larger(ask.wanted, ask.wished));
    if (given < ask.wanted) {
        pool_lock(pool);
        given += pool_evict(pool, ask.wanted - given, true);
        pool_unlock(pool);
    }
    account_answer(ask, given + watch_yield(&pool->budget, ask.wanted));
}

/* Writes the statistics file, every 250 ms at most. Returns when to call again: `next`, or sooner
 * if a write was put off. */
static uint64_t publish(inferpool_pool *pool, uint64_t now, uint64_t next) {
    if (now >= pool->next_publish_ns) {
        pool_publish(pool);
        pool->next_publish_ns = now + PUBLISH_GAP;
        /* The file is current. The pool now stops being watched, so its next change wakes the
         * release thread. */
        if (next == NEVER)
            return NEVER;
    }
    return smaller(next, pool->next_publish_ns);
}

static uint64_t release_by_time(inferpool_pool *pool, uint64_t now, uint64_t window) {
    if (now < pool->next_tick_ns)
        return pool->next_tick_ns;
    pool->next_tick_ns = now + larger(window / TICKS_PER_WINDOW, MILLISECOND);
    size_t charged = pool->budget.charged;
    bool waiting = large_tick(&pool->large);
    waiting |= pool_tick_small(pool);
    if (pool->budget.charged < charged)
        libc_trim_suggest();
    /* Publish with the last tick. If the two were out of step, each would keep the other going for
     * ever. */
    if (!waiting)
        pool->next_publish_ns = now;
    return waiting ? pool->next_tick_ns : NEVER;
}

/* Does what is due for one pool. Returns when to call again, or NEVER. */
static uint64_t visit(inferpool_pool *pool, uint64_t now) {
    uint64_t window = pool->settings.release_after_ns, next = NEVER;
    if (!pool->watched || now < pool->next_visit_ns)
        return pool->watched ? pool->next_visit_ns : NEVER;
    /* Cleared first: a free that the scan below misses finds it clear, and wakes the release
     * thread. */
    pool->watched = false;
    if (window != UNBOUNDED && window != 0)
        next = release_by_time(pool, now, window);
    if (pool->settings.limit_auto || pool->budget.is_member)
        next = watch_shared_room(pool, now, next);
    if (*pool->publish_folder)
        next = publish(pool, now, next);
    pool->next_visit_ns = next == NEVER ? 0 : next;
    if (next != NEVER)
        pool->watched = true;
    return next;
}

uint64_t maintenance_all(uint64_t now) {
    uint64_t next = NEVER;
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    FOR_EACH_POOL (pool) {
        if (pool->is_default)
            answer_siblings(pool);
        next = smaller(next, visit(pool, now));
        if (large_promote(&pool->large))
            next = smaller(next, now + PROMOTION_POLL);
    }
    next = smaller(next, outside_poll(now));
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
    return smaller(next, libc_trim_if_due(now));
}
