#include "pool/job.h"

#include "admission/crowding.h"
#include "pool/cache.h"
#include "pool/libc_trim.h"
#include "pool/outside.h"
#include "pool/reaper.h"
#include "pool/stats.h"

#define KNOWN_OPTIONS (INFERPOOL_ZEROED | INFERPOOL_OVERDRAW | INFERPOOL_PRIVATE_HUGE)
/* A heap asks again only if the kernel would not take its spare pages, or the reaper just did. */
#define MOST_OFFERS 4

static inferpool_status attempt_locked(inferpool_pool *pool, Job *job, Attempt attempt) {
    if (job->shard)
        brief_lock(&job->shard->lock, LOCK_SHARD);
    else if (job->credit.last_offer)
        large_lock(&pool->large);
    else
        large_lock_loosely(&pool->large);
    inferpool_status status = attempt(pool, job);
    job->shard ? brief_unlock(&job->shard->lock, LOCK_SHARD) : large_unlock(&pool->large);
    return status;
}

static void shed(inferpool_pool *pool, size_t bytes, bool keep_prealloc) {
    pool_lock(pool);
    pool_shed(pool, bytes, keep_prealloc);
    pool_unlock(pool);
}

/* The large heap has counted on its own cache already, so only the other's can help it. */
static void shed_for(inferpool_pool *pool, const Job *job, size_t bytes) {
    pool_lock(pool);
    job->shard ? pool_shed(pool, bytes, true) : small_shed(&pool->small, bytes);
    pool_unlock(pool);
}

static bool make_room(inferpool_pool *pool, Job *job) {
    Budget *budget = &pool->budget;
    Credit *credit = &job->credit;
    bool has_least = budget_acquire(budget, credit, POLICY_REFUSE);
    if (budget_ask_for_spare_frames(budget, credit) || has_least)
        return true;
    shed_for(pool, job, excess_over(credit->need.least, credit->left));
    if (budget_acquire(budget, credit, POLICY_REFUSE))
        return true;
    shed_for(pool, job, SIZE_MAX);
    /* Pre-allocated memory goes last, and only if that can help. */
    if (job->shard && pool_capacity(pool) + job->request.size <= budget_limit(budget) &&
        !budget->limits.container)
        shed(pool, credit->need.least, false);
    if (budget->is_member && !budget_excess(budget) &&
        (budget_acquire(budget, credit, POLICY_REFUSE) || budget_ask_siblings(budget, credit)))
        return true;
    return budget_acquire(budget, credit, job->policy);
}

/* Past the limit even a request that needs no new memory is refused. */
static bool is_barred(inferpool_pool *pool, Job *job) {
    if (!job->credit.locked || job->policy == POLICY_OVERDRAW || job->shrinks ||
        !budget_excess(&pool->budget))
        return false;
    shed(pool, budget_excess(&pool->budget), true);
    while (budget_confirm_excess(&pool->budget))
        if (!budget_ask_siblings(&pool->budget, &job->credit))
            return true;
    return false;
}

static void prepare_large_heap(inferpool_pool *pool, Job *job) {
    Budget *budget = &pool->budget;
    if (budget_checks_reuse(budget, job->request.size) && budget_doubts_cache(budget))
        shed(pool, SIZE_MAX, true);
    if (budget->is_member && pool->large.prealloc_due)
        budget_offer(budget, &job->credit, pool->prealloc);
}

/* Under the budget's lock, so that the figures are those that led to it. */
static inferpool_status refuse(inferpool_pool *pool, const BlockRequest *request) {
    size_t live = pool_live(pool);
    bool busy = crowding_note_refusal(&pool->budget, live, request->size);
    return fail(INFERPOOL_ERROR_LIMIT, "refused %s (%zu bytes) for %s with %s live%s: %s",
                format_size(request->size).text, request->size, inferpool_tag_name(request->tag),
                format_size(live).text, busy ? " (busy: it may fit later)" : "",
                budget_describe(&pool->budget).text);
}

static inferpool_status attempt_with_more_room(inferpool_pool *pool, Job *job, Attempt attempt) {
    inferpool_status status = INFERPOOL_ERROR_LIMIT;
    pool->pressed_jobs++;
    for (int offers = 0; status == INFERPOOL_ERROR_LIMIT && offers < MOST_OFFERS;) {
        if (!make_room(pool, job))
            break;
        /* Asking siblings is bounded by time. */
        offers = job->credit.last_offer ? offers + 1 : 0;
        status = attempt_locked(pool, job, attempt);
    }
    pool->pressed_jobs--;
    return status;
}

static inferpool_status charge_and_place(inferpool_pool *pool, Job *job, Attempt attempt) {
    if (!is_barred(pool, job)) {
        if (job->credit.locked && !job->shard)
            prepare_large_heap(pool, job);
        inferpool_status status = attempt_locked(pool, job, attempt);
        if (status == INFERPOOL_ERROR_LIMIT)
            status = attempt_with_more_room(pool, job, attempt);
        if (status != INFERPOOL_ERROR_LIMIT)
            return status;
    }
    shed(pool, SIZE_MAX, true);
    return refuse(pool, &job->request);
}

inferpool_status job_carry_out(inferpool_pool *pool, Job *job, Attempt attempt) {
    KEEP_ERRNO();
    job->credit = budget_open(&pool->budget);
    inferpool_status status = charge_and_place(pool, job, attempt);
    /* Blocks that lanes keep for reuse would get round the limit. */
    if (job->credit.overdrawn)
        shed(pool, 0, true);
    budget_close(&pool->budget, &job->credit);
    bool grew = status == INFERPOOL_OK && job->grant.grown;
    if (grew) {
        pool_exchange_cache(pool, job->grant.grown, job->shard);
        bool replaceable = job->request.size < ALWAYS_MAPPED_BYTES;
        libc_trim_on_growth(replaceable ? job->grant.grown : 0, peek(&pool->budget.charged));
    }
    if (grew && outside_needs_polling(pool))
        reaper_wake_for(pool);
    else if (grew || !job->shard)
        reaper_watch(pool);
    return status;
}

void inferpool_private_refuse_nth(inferpool_pool *pool, uint64_t nth, bool persist) {
    pool_lock(pool);
    pool->refuse_persistently = persist;
    pool->refusal_countdown = nth;
    pool_note_detours(pool);
    pool_unlock(pool);
}

static bool is_refused_for_test(inferpool_pool *pool) {
    size_t left = pool->refusal_countdown;
    while (left > 1 || (left == 1 && !pool->refuse_persistently))
        if (atomic_compare_exchange_weak(&pool->refusal_countdown, &left, left - 1))
            break;
    return left == 1;
}

inferpool_status job_begin(inferpool_pool *pool, Job *job, unsigned options) {
    if (options & ~KNOWN_OPTIONS)
        return fail(INFERPOOL_ERROR_ARGUMENT, "%u is no sum of inferpool_option values", options);
    job->request.zeroed = options & INFERPOOL_ZEROED;
    job->request.huge = options & INFERPOOL_PRIVATE_HUGE;
    job->policy = options & INFERPOOL_OVERDRAW ? POLICY_OVERDRAW : POLICY_REFUSE;
    /* Past this, adding a few frames to a size cannot overflow. */
    bool impossible = job->request.size > machine.largest_request;
    bool refused = job->policy == POLICY_REFUSE &&
                   (impossible ? pool->budget.limited : is_refused_for_test(pool));
    if (refused) {
        budget_lock(&pool->budget);
        refuse(pool, &job->request);
        budget_unlock(&pool->budget);
        return job_report_failure(pool, job, INFERPOOL_ERROR_LIMIT);
    }
    return impossible ? job_report_failure(pool, job, INFERPOOL_ERROR_NO_MEMORY) : INFERPOOL_OK;
}

inferpool_status job_report_failure(inferpool_pool *pool, const Job *job, inferpool_status status) {
    const BlockRequest *request = &job->request;
    if (status != INFERPOOL_ERROR_LIMIT)
        return fail(status, "the system has no memory for %s (%zu bytes) for %s",
                    format_size(request->size).text, request->size,
                    inferpool_tag_name(request->tag));
    pool->refusals++;
    if (pool->budget.beacon)
        pool->budget.beacon->refusals++;
    if (pool_is_traced(pool))
        trace_event(TRACE_REFUSE, NULL, request->size, request->tag);
    reaper_watch(pool);
    return status;
}
