#include "pool/allocation.h"

#include "admission/crowding.h"
#include "pool/cache.h"
#include "pool/libc_trim.h"
#include "pool/outside.h"
#include "pool/release_thread.h"
#include "pool/stats.h"

#define KNOWN_OPTIONS (INFERPOOL_ZEROED | INFERPOOL_OVERDRAW | INFERPOOL_PRIVATE_HUGE)
/* A heap asks again only if the kernel would not take its spare pages, or the release thread just
 * did. */
#define MOST_OFFERS 4

static inferpool_status attempt_locked(inferpool_pool *pool, Allocation *allocation,
                                       Attempt attempt) {
    if (allocation->shard)
        brief_lock(&allocation->shard->lock, LOCK_SHARD);
    else if (allocation->credit.last_offer)
        large_lock(&pool->large);
    else
        large_lock_yielding(&pool->large);
    inferpool_status status = attempt(pool, allocation);
    allocation->shard ? brief_unlock(&allocation->shard->lock, LOCK_SHARD)
                      : large_unlock(&pool->large);
    return status;
}

static void evict(inferpool_pool *pool, size_t bytes, bool keep_prealloc) {
    pool_lock(pool);
    pool_evict(pool, bytes, keep_prealloc);
    pool_unlock(pool);
}

/* The large heap has counted on its own cache already, so only the other's can help it. */
static void evict_for(inferpool_pool *pool, const Allocation *allocation, size_t bytes) {
    pool_lock(pool);
    allocation->shard ? pool_evict(pool, bytes, true) : small_evict(&pool->small, bytes);
    pool_unlock(pool);
}

static bool make_room(inferpool_pool *pool, Allocation *allocation) {
    Budget *budget = &pool->budget;
    Credit *credit = &allocation->credit;
    bool has_least = budget_acquire(budget, credit, POLICY_REFUSE);
    if (budget_ask_for_spare_frames(budget, credit) || has_least)
        return true;
    evict_for(pool, allocation, excess_over(credit->need.least, credit->left));
    if (budget_acquire(budget, credit, POLICY_REFUSE))
        return true;
    evict_for(pool, allocation, SIZE_MAX);
    /* Pre-allocated memory goes last, and only if that can help. */
    if (allocation->shard && pool_capacity(pool) + allocation->spec.size <= budget_limit(budget) &&
        !budget->limits.container)
        evict(pool, credit->need.least, false);
    if (budget->is_member && !budget_excess(budget) &&
        (budget_acquire(budget, credit, POLICY_REFUSE) || budget_ask_siblings(budget, credit)))
        return true;
    return budget_acquire(budget, credit, allocation->policy);
}

/* Past the limit even a request that needs no new memory is refused. */
static bool is_barred(inferpool_pool *pool, Allocation *allocation) {
    if (!allocation->credit.locked || allocation->policy == POLICY_OVERDRAW ||
        allocation->shrinks || !budget_excess(&pool->budget))
        return false;
    evict(pool, budget_excess(&pool->budget), true);
    while (budget_confirm_excess(&pool->budget))
        if (!budget_ask_siblings(&pool->budget, &allocation->credit))
            return true;
    return false;
}

static void prepare_large_heap(inferpool_pool *pool, Allocation *allocation) {
    Budget *budget = &pool->budget;
    if (budget_checks_reuse(budget, allocation->spec.size) && budget_is_overcommitted(budget))
        evict(pool, SIZE_MAX, true);
    if (budget->is_member && pool->large.prealloc_due)
        budget_offer(budget, &allocation->credit, pool->prealloc);
}

/* Under the budget's lock, so that the figures are those that led to it. */
static inferpool_status refuse(inferpool_pool *pool, const BlockSpec *spec) {
    size_t live = pool_live(pool);
    bool busy = crowding_note_refusal(&pool->budget, live, spec->size);
    return fail(INFERPOOL_ERROR_LIMIT, "refused %s (%zu bytes) for %s with %s live%s: %s",
                format_size(spec->size).text, spec->size, inferpool_tag_name(spec->tag),
                format_size(live).text, busy ? " (busy: it may fit later)" : "",
                budget_describe(&pool->budget).text);
}

static inferpool_status attempt_with_more_room(inferpool_pool *pool, Allocation *allocation,
                                               Attempt attempt) {
    inferpool_status status = INFERPOOL_ERROR_LIMIT;
    pool->making_room++;
    for (int offers = 0; status == INFERPOOL_ERROR_LIMIT && offers < MOST_OFFERS;) {
        if (!make_room(pool, allocation))
            break;
        /* Asking siblings is bounded by time. */
        offers = allocation->credit.last_offer ? offers + 1 : 0;
        status = attempt_locked(pool, allocation, attempt);
    }
    pool->making_room--;
    return status;
}

static inferpool_status charge_and_place(inferpool_pool *pool, Allocation *allocation,
                                         Attempt attempt) {
    if (!is_barred(pool, allocation)) {
        if (allocation->credit.locked && !allocation->shard)
            prepare_large_heap(pool, allocation);
        inferpool_status status = attempt_locked(pool, allocation, attempt);
        if (status == INFERPOOL_ERROR_LIMIT)
            status = attempt_with_more_room(pool, allocation, attempt);
        if (status != INFERPOOL_ERROR_LIMIT)
            return status;
    }
    evict(pool, SIZE_MAX, true);
    return refuse(pool, &allocation->spec);
}

inferpool_status allocation_carry_out(inferpool_pool *pool, Allocation *allocation,
                                      Attempt attempt) {
    KEEP_ERRNO();
    allocation->credit = budget_open(&pool->budget);
    inferpool_status status = charge_and_place(pool, allocation, attempt);
    /* Blocks that shards keep for reuse would get round the limit. */
    if (allocation->credit.overdrawn)
        evict(pool, 0, true);
    budget_close(&pool->budget, &allocation->credit);
    bool grew = status == INFERPOOL_OK && allocation->made.grown;
    if (grew) {
        pool_exchange_cache(pool, allocation->made.grown, allocation->shard);
        bool replaceable = allocation->spec.size < ALWAYS_MAPPED_BYTES;
        libc_trim_on_growth(replaceable ? allocation->made.grown : 0, peek(&pool->budget.charged));
    }
    if (grew && outside_needs_polling(pool))
        release_thread_wake_for(pool);
    else if (grew || !allocation->shard)
        release_thread_watch(pool);
    return status;
}

void inferpool_private_refuse_nth(inferpool_pool *pool, uint64_t nth, bool persist) {
    pool_lock(pool);
    pool->refuse_persistently = persist;
    pool->refusal_countdown = nth;
    pool_choose_path(pool);
    pool_unlock(pool);
}

static bool is_refused_for_test(inferpool_pool *pool) {
    size_t left = pool->refusal_countdown;
    while (left > 1 || (left == 1 && !pool->refuse_persistently))
        if (atomic_compare_exchange_weak(&pool->refusal_countdown, &left, left - 1))
            break;
    return left == 1;
}

inferpool_status allocation_begin(inferpool_pool *pool, Allocation *allocation, unsigned options) {
    if (options & ~KNOWN_OPTIONS)
        return fail(INFERPOOL_ERROR_ARGUMENT, "%u is no sum of inferpool_option values", options);
    allocation->spec.zeroed = options & INFERPOOL_ZEROED;
    allocation->spec.huge = options & INFERPOOL_PRIVATE_HUGE;
    allocation->policy = options & INFERPOOL_OVERDRAW ? POLICY_OVERDRAW : POLICY_REFUSE;
    /* Past this, adding a few frames to a size cannot overflow. */
    bool impossible = allocation->spec.size > machine.largest_block;
    bool refused = allocation->policy == POLICY_REFUSE &&
                   (impossible ? pool->budget.limited : is_refused_for_test(pool));
    if (refused) {
        budget_lock(&pool->budget);
        refuse(pool, &allocation->spec);
        budget_unlock(&pool->budget);
        return allocation_report_failure(pool, allocation, INFERPOOL_ERROR_LIMIT);
    }
    return impossible ? allocation_report_failure(pool, allocation, INFERPOOL_ERROR_NO_MEMORY)
                      : INFERPOOL_OK;
}

inferpool_status allocation_report_failure(inferpool_pool *pool, const Allocation *allocation,
                                           inferpool_status status) {
    const BlockSpec *spec = &allocation->spec;
    if (status != INFERPOOL_ERROR_LIMIT)
        return fail(status, "the system has no memory for %s (%zu bytes) for %s",
                    format_size(spec->size).text, spec->size, inferpool_tag_name(spec->tag));
    pool->refusals++;
    if (pool->budget.stats_page)
        pool->budget.stats_page->refusals++;
    if (pool_is_traced(pool))
        trace_event(TRACE_REFUSE, NULL, spec->size, spec->tag);
    release_thread_watch(pool);
    return status;
}
