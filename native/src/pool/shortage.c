#include "pool/shortage.h"

#include "pool/cache.h"
#include "pool/libc_trim.h"
#include "pool/stats.h"

/* A heap can fail on an offer that should have been enough: the kernel would not take its spare
 * pages, or the release thread just did. It gets this many such offers. */
#define MOST_OFFERS 4

static bool take_free_room(inferpool_pool *pool, Allocation *allocation) {
    return budget_acquire(&pool->budget, &allocation->credit, POLICY_REFUSE);
}

/* Whole frames that siblings have cached are taken even if the heap could manage without: it would
 * have to split its own, which costs far more page faults. */
static bool take_free_room_and_spare_frames(inferpool_pool *pool, Allocation *allocation) {
    bool is_enough = take_free_room(pool, allocation);
    return budget_ask_for_spare_frames(&pool->budget, &allocation->credit) || is_enough;
}

/* The large heap has deducted its own cache from its need, so only the small heap's can help it. */
static bool evict_own_cache(inferpool_pool *pool, Allocation *allocation, size_t bytes) {
    pool_lock(pool);
    allocation->shard ? pool_evict(pool, bytes, true) : small_evict(&pool->small, bytes);
    pool_unlock(pool);
    return take_free_room(pool, allocation);
}

/* Large blocks use pre-allocated memory as it is, so only a small one can gain from its release. */
static bool evict_preallocation(inferpool_pool *pool, Allocation *allocation) {
    const Budget *budget = &pool->budget;
    if (!allocation->shard || budget->limits.container ||
        pool_capacity(pool) + allocation->spec.size > budget_limit(budget))
        return false;
    pool_evict_unlocked(pool, allocation->credit.need.least, false);
    return take_free_room(pool, allocation);
}

static bool evict_siblings_caches(inferpool_pool *pool, Allocation *allocation) {
    return !budget_excess(&pool->budget) && budget_ask_siblings(&pool->budget, &allocation->credit);
}

static bool overdraw(inferpool_pool *pool, Allocation *allocation) {
    return allocation->policy == POLICY_OVERDRAW && !allocation->credit.overdrawn &&
           budget_acquire(&pool->budget, &allocation->credit, POLICY_OVERDRAW);
}

bool shortage_make_room(inferpool_pool *pool, Allocation *allocation) {
    const Credit *credit = &allocation->credit;
    /* Rounds of asking siblings are not counted, since a timeout bounds them. */
    allocation->failed_offers = credit->last_offer ? allocation->failed_offers + 1 : 0;
    if (allocation->failed_offers < MOST_OFFERS) {
        if (take_free_room_and_spare_frames(pool, allocation))
            return true;
        if (evict_own_cache(pool, allocation, excess_over(credit->need.least, credit->left)))
            return true;
        if (evict_own_cache(pool, allocation, SIZE_MAX))
            return true;
        if (evict_preallocation(pool, allocation))
            return true;
        if (evict_siblings_caches(pool, allocation))
            return true;
    }
    if (overdraw(pool, allocation))
        return true;
    pool_evict_unlocked(pool, SIZE_MAX, true);
    return false;
}

bool shortage_is_past_limit(inferpool_pool *pool, Allocation *allocation) {
    Budget *budget = &pool->budget;
    if (!allocation->credit.locked || allocation->policy == POLICY_OVERDRAW ||
        allocation->shrinks || !budget_excess(budget))
        return false;
    pool_evict_unlocked(pool, budget_excess(budget), true);
    while (budget_confirm_excess(budget))
        if (!budget_ask_siblings(budget, &allocation->credit))
            return true;
    return false;
}

static inferpool_status refuse(inferpool_pool *pool, const BlockSpec *spec, bool is_busy,
                               const char *remark, const char *cause) {
    budget_lock(&pool->budget);
    fail(INFERPOOL_ERROR_LIMIT, "refused %s (%zu bytes) for %s with %s live%s: %s%s%s",
         format_size(spec->size).text, spec->size, inferpool_tag_name(spec->tag),
         format_size(pool_live(pool)).text, is_busy ? " (busy: it may fit later)" : "",
         budget_describe(&pool->budget).text, remark, cause);
    budget_unlock(&pool->budget);
    return INFERPOOL_ERROR_LIMIT;
}

inferpool_status shortage_refuse(inferpool_pool *pool, const BlockSpec *spec, bool is_busy) {
    return refuse(pool, spec, is_busy, "", "");
}

inferpool_status shortage_spill(inferpool_pool *pool, Allocation *allocation,
                                SpillFailure *failure) {
    if (allocation->resized)
        return INFERPOOL_ERROR_NO_MEMORY;
    allocation->is_spilled = spill_allocate(&pool->spill, &allocation->spec, allocation->wanted,
                                            &allocation->made, failure);
    if (!allocation->is_spilled)
        return INFERPOOL_ERROR_LIMIT;
    libc_trim_on_growth(allocation->spec.size, peek(&pool->budget.charged));
    return INFERPOOL_OK;
}

inferpool_status shortage_spill_or_refuse(inferpool_pool *pool, Allocation *allocation,
                                          bool is_busy) {
    const BlockSpec *spec = &allocation->spec;
    if (!pool->spill.is_on) {
        bool would_help = !is_busy && spec->size < pool->spill.limit;
        return refuse(pool, spec, is_busy, would_help ? SPILL_HINT : "", "");
    }
    if (meter_will_split_or_rerun(&pool->budget))
        return shortage_refuse(pool, spec, is_busy);
    SpillFailure failure;
    inferpool_status status = shortage_spill(pool, allocation, &failure);
    if (status == INFERPOOL_OK)
        meter_note_spill(&pool->budget, spec->size);
    return status == INFERPOOL_ERROR_LIMIT
               ? refuse(pool, spec, is_busy, "; it cannot be spilled: ", failure.text)
               : status;
}
