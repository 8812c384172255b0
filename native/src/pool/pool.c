/* Making, configuring and destroying pools. */
#include "pool/pool.h"

#include "base/error.h"
#include "pool/reaper.h"
#include "trace.h"

#include <stdio.h>
#include <string.h>

pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
inferpool_pool *registered_pools;

static _Atomic(inferpool_pool *) default_pool;

void pool_lock(inferpool_pool *pool) {
    large_lock(&pool->large);
    shelves_clear(&pool->large);
    small_lock_shards(&pool->small);
}

void pool_unlock(inferpool_pool *pool) {
    small_unlock_shards(&pool->small);
    large_unlock(&pool->large);
}

static void set_ceiling(inferpool_pool *pool, size_t ceiling, bool follows) {
    pthread_mutex_lock(&pool->small.depot.lock);
    pool->budget.ceiling = ceiling;
    pool->budget.ceiling_follows = follows;
    pthread_mutex_unlock(&pool->small.depot.lock);
}

static inferpool_status apply_locked(inferpool_pool *pool, const Settings *next) {
    Frames *frames = &pool->large.frames;
    bool more_prealloc = next->prealloc > pool->settings.prealloc;
    pool->settings = *next;
    pool->next_tick_ns = 0;
    pool->cache_cap = next->release_after_ns == 0 ? 0 : next->max_cached;
    pool->needs_reaper = next->limit_auto || *pool->publish_folder ||
                         (next->release_after_ns != 0 && next->release_after_ns != UNBOUNDED);
    pool->ever_debug = pool->ever_debug || next->debug;
    pool->debug = next->debug;
    pool->verbose = next->verbose;
    pool->oversize = next->oversize;
    pool->prealloc = frames->prealloc = round_up(next->prealloc, machine.frame);
    frames->move_pages = next->move_pages;
    frames_set_huge_pages(frames, next->huge_pages);

    set_ceiling(pool, next->limit, false);
    pool_shed(pool,
              larger(excess_over(pool->budget.resident, next->limit), pool_cache_excess(pool)),
              true);
    inferpool_status status = more_prealloc ? large_preallocate(&pool->large) : INFERPOOL_OK;
    if (next->limit_auto) {
        cgroup_locate(&pool->cgroup);
        pool->container_limit = cgroup_tightest(&pool->cgroup).limit;
        set_ceiling(pool, pool->budget.resident, true);
    }
    return status;
}

static inferpool_status apply(inferpool_pool *pool, const Settings *next) {
    pthread_mutex_lock(&registry_lock);
    pool_lock(pool);
    inferpool_status status = apply_locked(pool, next);
    bool has_cache = pool->budget.resident > pool_capacity(pool);
    pool_unlock(pool);
    pthread_mutex_unlock(&registry_lock);
    if (status != INFERPOOL_OK)
        return fail(status, "the system has no memory for INFERPOOL_PREALLOC (%s)",
                    format_size(next->prealloc).text);
    /* Woken even if it is watching, since the window may be shorter now. */
    if (has_cache && pool->needs_reaper)
        reaper_wake_for(pool);
    return INFERPOOL_OK;
}

static void destroy(inferpool_pool *pool) {
    pthread_mutex_lock(&registry_lock);
    inferpool_pool **link = &registered_pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    pthread_mutex_unlock(&registry_lock);
    large_destroy(&pool->large);
    depot_destroy(&pool->small.depot);
    os_unmap((uintptr_t)pool, sizeof *pool);
}

static inferpool_status create(const Settings *settings, inferpool_pool **made) {
    inferpool_pool *pool = os_map(sizeof *pool);
    if (!pool)
        return fail(INFERPOOL_ERROR_NO_MEMORY, "the system has no memory for a pool");
    pool->references = 1;
    large_init(&pool->large, &pool->budget);
    small_init(&pool->small, &pool->budget);
    pthread_mutex_lock(&registry_lock);
    pool->next = registered_pools;
    registered_pools = pool;
    pthread_mutex_unlock(&registry_lock);
    inferpool_status status = apply(pool, settings);
    if (status == INFERPOOL_OK)
        *made = pool;
    else
        destroy(pool);
    return status;
}

static inferpool_status forbid_trace(const char *const *pairs) {
    if (settings_given(pairs, "trace") || settings_given(pairs, "trace_limit"))
        return fail(INFERPOOL_ERROR_CONFIG, "only the default pool can be traced");
    return INFERPOOL_OK;
}

inferpool_status inferpool_create(const char *const *pairs, inferpool_pool **pool) {
    Settings loaded;
    TRY(forbid_trace(pairs));
    /* Under the lock, so that no fork comes in the middle of probing the machine. */
    pthread_mutex_lock(&setup_lock);
    inferpool_status status = settings_load(&loaded, pairs);
    pthread_mutex_unlock(&setup_lock);
    return status == INFERPOOL_OK ? create(&loaded, pool) : status;
}

static inferpool_status create_default(const char *const *pairs) {
    Settings loaded;
    inferpool_pool *pool = NULL;
    TRY(settings_load(&loaded, pairs));
    TRY(create(&loaded, &pool));
    inferpool_status status = trace_configure(pool, loaded.trace, loaded.trace_limit);
    if (status == INFERPOOL_OK)
        default_pool = pool;
    else
        destroy(pool);
    return status;
}

inferpool_status inferpool_default(inferpool_pool **pool) {
    if (!default_pool) {
        pthread_mutex_lock(&setup_lock);
        inferpool_status status = default_pool ? INFERPOOL_OK : create_default(NULL);
        pthread_mutex_unlock(&setup_lock);
        TRY(status);
    }
    *pool = default_pool;
    return INFERPOOL_OK;
}

static inferpool_status reconfigure(inferpool_pool *pool, const char *const *pairs) {
    Settings before = pool->settings, next = before;
    if (pool != default_pool)
        TRY(forbid_trace(pairs));
    TRY(settings_change(&next, pairs));
    inferpool_status status = apply(pool, &next);
    if (status == INFERPOOL_OK && strcmp(before.trace, next.trace) != 0)
        status = trace_configure(pool, next.trace, next.trace_limit);
    if (status != INFERPOOL_OK)
        apply(pool, &before);
    return status;
}

inferpool_status inferpool_configure(inferpool_pool *pool, const char *const *pairs) {
    pthread_mutex_lock(&setup_lock);
    pool = pool ? pool : default_pool;
    inferpool_status status = pool ? reconfigure(pool, pairs) : create_default(pairs);
    pthread_mutex_unlock(&setup_lock);
    return status;
}

void inferpool_retain(inferpool_pool *pool) {
    pool->references++;
}

void inferpool_release(inferpool_pool *pool) {
    if (!pool || --pool->references > 0 || pool == default_pool)
        return;
    pool_lock(pool);
    bool empty = pool_capacity(pool) == 0;
    pool_unlock(pool);
    if (empty)
        destroy(pool);
}

inferpool_status inferpool_private_get_settings(inferpool_private_setting *settings) {
    Settings loaded;
    pthread_mutex_lock(&setup_lock);
    inferpool_pool *pool = default_pool;
    inferpool_status status = pool ? INFERPOOL_OK : settings_load(&loaded, NULL);
    memcpy(settings, pool ? pool->settings.given : loaded.given, sizeof loaded.given);
    pthread_mutex_unlock(&setup_lock);
    return status;
}

double inferpool_private_oversize(inferpool_pool *pool) {
    return pool->oversize;
}

void inferpool_private_get_system(inferpool_private_system *system) {
    Cgroup group;
    machine_probe();
    cgroup_locate(&group);
    *system = (inferpool_private_system){.page_bytes = machine.page,
                                         .frame_bytes = machine.frame,
                                         .physical_bytes = machine.physical,
                                         .cgroup_limit_bytes = cgroup_limit(&group),
                                         .huge_pages = machine.huge_pages,
                                         .page_moves = machine.page_moves};
    (void)snprintf(system->huge_page_mode, sizeof system->huge_page_mode, "%s",
                   machine.huge_page_mode);
}

__attribute__((destructor)) static void summarize_at_exit(void) {
    inferpool_pool *pool = default_pool;
    if (pool && pool->verbose)
        pool_print_summary(pool);
}
