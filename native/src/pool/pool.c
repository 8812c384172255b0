/* Making, configuring and destroying pools. */
#include "admission/admission.h"
#include "budget/membership.h"
#include "pool/cache.h"
#include "pool/default.h"
#include "pool/registry.h"
#include "pool/release_thread.h"
#include "pool/stats.h"
#include "pool/stats_page.h"

#include <string.h>

static _Atomic(inferpool_pool *) default_pool;
static atomic_bool default_is_shown;

static Limits limits_of(const Settings *settings) {
    return (Limits){
        .own = settings->limit,
        .shared = settings->shared_limit,
        .memory = settings->memory,
        .shares = {settings->limit_share, settings->shared_limit_share, settings->memory_share},
        .container = settings->limit_auto || settings->memory != UNBOUNDED,
        .spills = *settings->spill};
}

static inferpool_status preallocate(inferpool_pool *pool) {
    Budget *budget = &pool->budget;
    Credit credit = {.left = excess_over(budget->limits.own, budget->charged)};
    if (budget->limits.shared != NO_CEILING)
        budget_offer(budget, &credit, excess_over(pool->prealloc, pool->large.frames.resident));
    inferpool_status status = large_preallocate(&pool->large, &credit);
    membership_publish_settled(budget);
    return status;
}

static inferpool_status apply_locked(inferpool_pool *pool, const Settings *next) {
    Frames *frames = &pool->large.frames;
    bool more_prealloc = next->prealloc > pool->settings.prealloc;
    pool->settings = *next;
    pool->next_visit_ns = pool->next_tick_ns = 0;
    pool->cache_cap = next->release_after_ns == 0 ? 0 : next->max_cached;
    pool->needs_release_thread =
        next->limit_auto || pool->budget.is_member || *pool->publish_folder ||
        (next->release_after_ns != 0 && next->release_after_ns != UNBOUNDED);
    pool->ever_debug = pool->ever_debug || next->debug;
    pool->debug = next->debug;
    pool_choose_path(pool);
    pool->verbose = next->verbose;
    pool->oversize = next->oversize;
    pool->prealloc = frames->prealloc = round_up(next->prealloc, machine.frame);
    frames->move_pages = next->move_pages;
    frames_set_huge_pages(frames, next->huge_pages, next->always_huge);

    budget_set_limits(&pool->budget, limits_of(next));
    pool_evict(pool, pool_cache_excess(pool), true);
    if (more_prealloc && preallocate(pool) != INFERPOOL_OK)
        return fail(INFERPOOL_ERROR_NO_MEMORY,
                    "the system has no memory for INFERPOOL_PREALLOC (%s)",
                    format_size(next->prealloc).text);
    return INFERPOOL_OK;
}

static inferpool_status apply(inferpool_pool *pool, const Settings *next) {
    if (strcmp(next->spill, pool->settings.spill) != 0)
        TRY(spill_check(next));
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    spill_configure(&pool->spill, next);
    budget_lock(&pool->budget);
    inferpool_status status = pool->is_default
                                  ? membership_choose(&pool->budget, limits_of(next), next->group)
                                  : INFERPOOL_OK;
    pool_lock(pool);
    status = status == INFERPOOL_OK ? apply_locked(pool, next) : status;
    bool has_cache = pool->budget.charged > larger(pool_capacity(pool), pool->prealloc);
    pool_unlock(pool);
    budget_unlock(&pool->budget);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
    TRY(status);
    /* Wake the release thread even if it is watching this pool, since `release_after` may be
     * shorter now. */
    if ((has_cache && pool->needs_release_thread) ||
        (pool->budget.is_member && pool->budget.charged))
        release_thread_wake_for(pool);
    return INFERPOOL_OK;
}

static void destroy(inferpool_pool *pool) {
    registry_remove(pool);
    if (pool->is_default)
        membership_choose(&pool->budget, NO_LIMITS, "");
    large_clear(&pool->large);
    depot_destroy(&pool->small.depot);
    spill_destroy(&pool->spill);
    os_unmap((uintptr_t)pool, sizeof *pool);
}

static size_t overlap_with_pool(const void *owner, uintptr_t start, size_t size) {
    const inferpool_pool *pool = owner;
    return ranges_overlap(&pool->large.frames.ranges, start, size) +
           ranges_overlap(&pool->small.depot.ranges, start, size);
}

static inferpool_status create(const Settings *settings, bool is_default, inferpool_pool **made) {
    inferpool_pool *pool = os_map(sizeof *pool);
    if (!pool) {
        fail(INFERPOOL_ERROR_NO_MEMORY, "the system has no memory for a pool");
        return INFERPOOL_ERROR_NO_MEMORY;
    }
    pool->references = 1;
    budget_init(&pool->budget, overlap_with_pool, pool_live, pool);
    large_init(&pool->large, &pool->budget);
    small_init(&pool->small, &pool->budget);
    pool->is_default = is_default;
    registry_add(pool);
    inferpool_status status = apply(pool, settings);
    if (status == INFERPOOL_OK)
        *made = pool;
    else
        destroy(pool);
    return status;
}

static inferpool_status load(Settings *settings, const char *const *pairs) {
    return settings_load(settings, pairs, cgroup_available_memory);
}

static size_t live_here_or_on_disk(const inferpool_pool *pool) {
    return pool_live(pool) + pool->spill.live;
}

static size_t held_bytes(const inferpool_pool *pool) {
    return peek(&pool->budget.charged);
}

static TraceBounds bounds_of(inferpool_pool *pool) {
    large_lock_blocks(&pool->large);
    const Settings *now = &pool->settings;
    TraceBounds bounds = {smaller(now->limit, now->shared_limit), now->prealloc, now->max_cached,
                          now->release_after_ns};
    large_unlock_blocks(&pool->large);
    return bounds;
}

static bool is_in_slab(inferpool_pool *pool, const void *block) {
    return depot_slab_at(&pool->small.depot, (uintptr_t)block);
}

static inferpool_status start_trace(inferpool_pool *pool, const Settings *settings) {
    TraceSource source = {pool,       live_here_or_on_disk,  held_bytes, overlap_with_pool,
                          is_in_slab, inferpool_usable_size, bounds_of};
    return trace_configure(source, settings->trace,
                           (TraceSize){settings->trace_limit, settings->trace_ring});
}

static inferpool_status forbid_what_is_the_defaults(const char *const *pairs) {
    if (settings_given(pairs, "trace") || settings_given(pairs, "trace_limit") ||
        settings_given(pairs, "trace_ring"))
        return fail(INFERPOOL_ERROR_CONFIG, "only the default pool can be traced");
    if (settings_given(pairs, "shared_limit") || settings_given(pairs, "group") ||
        settings_given(pairs, "memory"))
        return fail(INFERPOOL_ERROR_CONFIG, "only the default pool can be in a group");
    return INFERPOOL_OK;
}

inferpool_status inferpool_create(const char *const *pairs, inferpool_pool **pool) {
    Settings loaded;
    TRY(forbid_what_is_the_defaults(pairs));
    /* Under the lock, so that no fork comes in the middle of probing the machine. */
    mutex_lock(&setup_lock, LOCK_SETUP);
    inferpool_status status = load(&loaded, pairs);
    mutex_unlock(&setup_lock, LOCK_SETUP);
    loaded.shared_limit = loaded.memory = UNBOUNDED;
    loaded.shared_limit_share = loaded.memory_share = 0;
    return status == INFERPOOL_OK ? create(&loaded, false, pool) : status;
}

static inferpool_status create_default(const char *const *pairs) {
    /* Static, under the set-up lock: a malloc on a small stack may be what makes the pool. */
    static Settings loaded;
    inferpool_pool *pool = NULL;
    TRY(load(&loaded, pairs));
    TRY(create(&loaded, true, &pool));
    inferpool_status status = start_trace(pool, &loaded);
    if (status != INFERPOOL_OK) {
        destroy(pool);
        return status;
    }
    admission_configure(&pool->budget, pool->settings.wait_ns);
    default_pool = pool;
    return INFERPOOL_OK;
}

/* Under the set-up lock. */
static void show_default(void) {
    if (default_pool && !default_is_shown) {
        stats_page_open(default_pool);
        default_is_shown = true;
    }
}

inferpool_status pool_find_default(bool shown, inferpool_pool **pool) {
    if (!default_is_shown) {
        mutex_lock(&setup_lock, LOCK_SETUP);
        inferpool_status status = default_pool ? INFERPOOL_OK : create_default(NULL);
        if (shown)
            show_default();
        mutex_unlock(&setup_lock, LOCK_SETUP);
        TRY(status);
    }
    *pool = default_pool;
    return INFERPOOL_OK;
}

inferpool_status inferpool_default(inferpool_pool **pool) {
    return pool_find_default(true, pool);
}

static inferpool_status reconfigure(inferpool_pool *pool, const char *const *pairs) {
    Settings before = pool->settings, next = before;
    if (pool != default_pool)
        TRY(forbid_what_is_the_defaults(pairs));
    TRY(settings_change(&next, pairs));
    inferpool_status status = apply(pool, &next);
    if (status == INFERPOOL_OK && strcmp(before.trace, next.trace) != 0)
        status = start_trace(pool, &next);
    if (status != INFERPOOL_OK)
        apply(pool, &before);
    else if (pool == default_pool)
        admission_configure(&pool->budget, next.wait_ns);
    stats_page_show_settings(pool);
    return status;
}

inferpool_status inferpool_configure(inferpool_pool *pool, const char *const *pairs) {
    mutex_lock(&setup_lock, LOCK_SETUP);
    pool = pool ? pool : default_pool;
    inferpool_status status = pool ? reconfigure(pool, pairs) : create_default(pairs);
    show_default();
    mutex_unlock(&setup_lock, LOCK_SETUP);
    return status;
}

void inferpool_retain(inferpool_pool *pool) {
    pool->references++;
}

void inferpool_release(inferpool_pool *pool) {
    if (!pool || --pool->references > 0 || pool == default_pool)
        return;
    pool_lock(pool);
    bool empty = pool_capacity(pool) == 0 && pool->spill.bytes == 0;
    pool->abandoned = !empty;
    pool_choose_path(pool);
    pool_unlock(pool);
    if (empty)
        destroy(pool);
}

inferpool_status inferpool_private_get_settings(inferpool_private_setting *settings) {
    Settings loaded;
    mutex_lock(&setup_lock, LOCK_SETUP);
    inferpool_pool *pool = default_pool;
    inferpool_status status = pool ? INFERPOOL_OK : load(&loaded, NULL);
    memcpy(settings, pool ? pool->settings.given : loaded.given, sizeof loaded.given);
    mutex_unlock(&setup_lock, LOCK_SETUP);
    return status;
}

double inferpool_private_oversize(inferpool_pool *pool) {
    return pool->oversize;
}

__attribute__((destructor)) static void summarize_at_exit(void) {
    inferpool_pool *pool = default_pool;
    if (pool && pool->verbose)
        pool_print_summary(pool);
}
