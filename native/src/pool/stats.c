#include "pool/stats.h"

#include "admission/admission.h"
#include "budget/membership.h"
#include "ledger/totals.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static _Atomic uint64_t splits;

void inferpool_private_count_split(void) {
    splits++;
}

size_t pool_live(const inferpool_pool *pool) {
    size_t live = large_live(&pool->large);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        live += peek(&pool->small.shards[i].usage.live);
    return live;
}

size_t pool_capacity(const inferpool_pool *pool) {
    size_t capacity = peek(&pool->large.usage.capacity);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        capacity += peek(&pool->small.shards[i].usage.capacity);
    return capacity;
}

OFF_THE_WARM_PATH static void raise_peak(inferpool_pool *pool) {
    raise_to(&pool->peak_live, smaller(pool_live(pool), peek(&pool->budget.charged)));
}

static void note_peak(inferpool_pool *pool, size_t drift) {
    if (!pool_peak_covers(pool, drift))
        raise_peak(pool);
}

/* Adds the shard's live bytes to the shared estimate if they have drifted far enough. Returns the
 * drift that is left. */
static size_t publish_drift(inferpool_pool *pool, Shard *shard) {
    size_t live = peek(&shard->usage.live), published = peek(&shard->live_published);
    /* A nearly empty shard publishes 0. An overestimate would keep the other shards, near the peak,
     * adding up the exact total on every call. */
    bool at_rest = live < LIVE_DRIFT / 2;
    if (at_rest ? published == 0 : live - published + LIVE_DRIFT <= 2 * LIVE_DRIFT)
        return live - published;
    size_t change = (at_rest ? 0 : live) - published;
    bump(&shard->live_published, change);
    shard->publish_below = at_rest ? 0 : larger(excess_over(live, LIVE_DRIFT), LIVE_DRIFT / 2);
    pool->small_live += change;
    if (meter_is_on(&pool->budget))
        meter_add((ptrdiff_t)change);
    StatsPage *stats_page = pool->budget.stats_page;
    if (stats_page)
        page_store(&stats_page->shards[shard - pool->small.shards].small_live, published + change);
    return shard_drift(shard);
}

void pool_note_small_live(inferpool_pool *pool, Shard *shard) {
    note_peak(pool, publish_drift(pool, shard));
}

void pool_note_small_free(inferpool_pool *pool, Shard *shard) {
    publish_drift(pool, shard);
}

void pool_note_large_live(inferpool_pool *pool) {
    note_peak(pool, shard_drift(&pool->small.shards[own_shard()]));
    /* Blocks on free lists count as live in that test. Deduct them, or one shard's frees would keep
     * all shards from reusing their blocks. */
    if (!pool_peak_covers(pool, 0))
        free_lists_settle(&pool->large);
}

static void add_usage(const Usage *usage, inferpool_stats *stats, uint64_t *live_by_tag) {
    stats->live_bytes += usage->live;
    stats->capacity_bytes += usage->capacity;
    stats->allocations += usage->allocations;
    stats->frees += usage->frees;
    for (size_t tag = 0; tag < MAX_TAGS; tag++)
        live_by_tag[tag] += usage->live_by_tag[tag];
}

static inferpool_stats snapshot(inferpool_pool *pool, uint64_t *live_by_tag) {
    inferpool_stats stats = {0};
    budget_lock(&pool->budget);
    pool_lock(pool);
    add_usage(&pool->large.usage, &stats, live_by_tag);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        add_usage(&pool->small.shards[i].usage, &stats, live_by_tag);
    raise_to(&pool->peak_live, stats.live_bytes);
    size_t charged = pool->budget.charged;
    stats.resident_bytes = smaller(charged, pool->budget.covered);
    stats.overdrawn_bytes = charged - stats.resident_bytes;
    stats.cached_bytes = charged - stats.capacity_bytes;
    stats.peak_live_bytes = pool->peak_live;
    stats.peak_resident_bytes = larger(pool->budget.peak_resident, stats.resident_bytes);
    stats.limit_bytes = budget_limit(&pool->budget);
    stats.moved_bytes = pool->large.frames.moved_bytes;
    stats.released_bytes = pool->budget.released;
    stats.refusals = pool->refusals;
    stats.spilled_bytes = pool->spill.bytes;
    stats.frees += pool->spill.frees;
    stats.allocations += pool->spill.allocations;
    stats.splits = pool->is_default ? splits : 0;
    admission_add_stats(&pool->budget, &stats);
    pool_unlock(pool);
    stats.shared_limit_bytes = pool->budget.limits.shared;
    budget_unlock(&pool->budget);
    Totals group = membership_publish_use(&pool->budget) ? totals_snapshot() : (Totals){0};
    stats.group_processes = group.members;
    stats.group_resident_bytes = group.resident;
    stats.group_cached_bytes = group.cached;
    stats.group_overdrawn_bytes = group.overdrawn;
    return stats;
}

inferpool_status inferpool_get_stats(inferpool_pool *pool, inferpool_stats *stats,
                                     uint64_t *live_by_tag, size_t tag_count) {
    if (stats->struct_size <= sizeof stats->struct_size || stats->struct_size % sizeof(uint64_t))
        return fail(INFERPOOL_ERROR_ARGUMENT, "set struct_size to sizeof(inferpool_stats)");
    uint64_t by_tag[MAX_TAGS] = {0};
    inferpool_stats now = snapshot(pool, by_tag);
    now.struct_size = smaller(stats->struct_size, sizeof now);
    memcpy(stats, &now, now.struct_size);
    for (size_t tag = 0; live_by_tag && tag < tag_count; tag++)
        live_by_tag[tag] = tag < MAX_TAGS ? by_tag[tag] : 0;
    return INFERPOOL_OK;
}

void inferpool_reset_peak(inferpool_pool *pool) {
    pool_lock(pool);
    pool->peak_live = pool_live(pool);
    pool->budget.peak_resident = budget_resident(&pool->budget);
    pool_unlock(pool);
}

void inferpool_private_time_lock(inferpool_pool *pool, inferpool_private_lock_times *times) {
    large_lock_blocks(&pool->large);
    LargeLocks *locks = &pool->large.frames.locks;
    *times = locks->times;
    locks->times = (inferpool_private_lock_times){0};
    locks->timed = true;
    large_unlock_blocks(&pool->large);
}

void pool_print_summary(inferpool_pool *pool) {
    uint64_t by_tag[MAX_TAGS] = {0};
    inferpool_stats stats = snapshot(pool, by_tag);
    print_line("peak %s live, %s resident; %" PRIu64 " allocations, %" PRIu64
               " refused; %s moved, %s released (pid %d)",
               format_size(stats.peak_live_bytes).text, format_size(stats.peak_resident_bytes).text,
               stats.allocations, stats.refusals, format_size(stats.moved_bytes).text,
               format_size(stats.released_bytes).text, getpid());
}

static inferpool_status check_locked(inferpool_pool *pool) {
    size_t small_resident, published = 0;
    TRY(large_check(&pool->large));
    TRY(small_check(&pool->small, &small_resident));
    REQUIRE(pool->budget.charged == pool->large.frames.resident + small_resident);
    REQUIRE(pool_capacity(pool) <= pool->budget.charged);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        published += pool->small.shards[i].live_published;
    REQUIRE(published == pool->small_live);
    return INFERPOOL_OK;
}

inferpool_status inferpool_check(inferpool_pool *pool) {
    pool_lock(pool);
    mutex_lock(&pool->small.depot.lock, LOCK_DEPOT);
    inferpool_status status = check_locked(pool);
    mutex_unlock(&pool->small.depot.lock, LOCK_DEPOT);
    pool_unlock(pool);
    return status;
}
