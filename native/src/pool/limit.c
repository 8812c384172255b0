/* What happens when a request meets the limit, be it a size or the container's. */
#include "base/error.h"
#include "pool/reaper.h"
#include "trace.h"

/* limit=auto stays this far under the container's limit, for what others allocate meanwhile. */
#define MARGIN_SHARE 20
#define MARGIN_MIN ((size_t)16 << 20)
#define MARGIN_MAX ((size_t)512 << 20)
/* The pool grows by this much at most between two looks at the container. */
#define ALLOWANCE ((size_t)4 << 20)

static size_t margin_of(CgroupRoom room) {
    return smaller(larger(room.limit / MARGIN_SHARE, MARGIN_MIN), MARGIN_MAX);
}

static size_t headroom_of(CgroupRoom room) {
    return excess_over(room.limit, room.working_set + margin_of(room));
}

bool pool_container_is_tight(const inferpool_pool *pool) {
    CgroupRoom room = cgroup_tightest(&pool->cgroup);
    return headroom_of(room) < margin_of(room);
}

static size_t container_headroom(inferpool_pool *pool, size_t wanted) {
    /* In this order a page that is touched meanwhile counts twice, rather than not at all.
     * Small blocks are left out: they are charged a page at a time, and written at once. */
    size_t untouched = frames_untouched(&pool->large.frames), resident = pool->budget.resident;
    CgroupRoom room = cgroup_tightest(&pool->cgroup);
    if (!room.unreadable) {
        pool->container_limit = room.limit;
        pool->container_ceiling = resident + excess_over(headroom_of(room), untouched);
    }
    return smaller(wanted, excess_over(pool->container_ceiling, resident));
}

/* The depot's lock keeps out the one refund that pool_lock does not. */
static void set_allowance(inferpool_pool *pool, size_t bytes) {
    pthread_mutex_lock(&pool->small.depot.lock);
    pool->budget.ceiling = pool->budget.resident + bytes;
    pthread_mutex_unlock(&pool->small.depot.lock);
}

static inferpool_status attempt_in_container(inferpool_pool *pool, size_t bytes, Attempt attempt,
                                             Job *job, bool frugal) {
    set_allowance(pool, container_headroom(pool, bytes + 2 * machine.frame + ALLOWANCE));
    inferpool_status status = attempt(pool, job, frugal);
    set_allowance(pool,
                  smaller(excess_over(pool->budget.ceiling, pool->budget.resident), ALLOWANCE));
    return status;
}

static inferpool_status retry_in_container(inferpool_pool *pool, size_t bytes, Attempt attempt,
                                           Job *job) {
    inferpool_status status = attempt_in_container(pool, bytes, attempt, job, false);
    if (status != INFERPOOL_ERROR_LIMIT)
        return status;
    pool_shed(pool, SIZE_MAX, true);
    return attempt_in_container(pool, bytes, attempt, job, true);
}

static inferpool_status retry_under_size(inferpool_pool *pool, size_t bytes, Attempt attempt,
                                         Job *job) {
    size_t limit = pool->settings.limit;
    /* Room for the request however it is rounded, and for the edges of a block that moves. */
    size_t room = bytes + 2 * machine.frame;
    pool_shed(pool, excess_over(pool->budget.resident + room, limit), true);
    inferpool_status status = attempt(pool, job, true);
    /* Pre-allocated memory goes last, and only if that can help. */
    if (status != INFERPOOL_ERROR_LIMIT || pool_capacity(pool) + bytes > limit)
        return status;
    pool_shed(pool, excess_over(pool->budget.resident + room, limit), false);
    return attempt(pool, job, true);
}

#define REFUSED "refused %s (%zu bytes) for %s with %s live: "

static inferpool_status describe_refusal(inferpool_pool *pool, const BlockRequest *request) {
    size_t size = request->size;
    const char *holder = inferpool_tag_name(request->tag);
    SizeText asked = format_size(size), live = format_size(pool_live(pool));
    if (!pool->settings.limit_auto) {
        uint64_t limit = pool->settings.limit;
        return fail(INFERPOOL_ERROR_LIMIT, REFUSED "INFERPOOL_LIMIT is %s", asked.text, size,
                    holder, live.text, limit == UNBOUNDED ? "none" : format_size(limit).text);
    }
    CgroupRoom room = cgroup_tightest(&pool->cgroup);
    return fail(INFERPOOL_ERROR_LIMIT,
                REFUSED "INFERPOOL_LIMIT is auto, and the container uses %s of %s", asked.text,
                size, holder, live.text, format_size(room.working_set).text,
                format_size(room.limit).text);
}

inferpool_status pool_retry_at_limit(inferpool_pool *pool, Job *job, size_t bytes,
                                     Attempt attempt) {
    pool_lock(pool);
    inferpool_status status = pool->settings.limit_auto
                                  ? retry_in_container(pool, bytes, attempt, job)
                                  : retry_under_size(pool, bytes, attempt, job);
    /* Still locked, so that the figures are those that led to it. */
    if (status == INFERPOOL_ERROR_LIMIT)
        describe_refusal(pool, &job->request);
    pool_unlock(pool);
    return status;
}

inferpool_status pool_report_failure(inferpool_pool *pool, inferpool_status status,
                                     const BlockRequest *request) {
    if (status != INFERPOOL_ERROR_LIMIT)
        return fail(status, "the system has no memory for %s (%zu bytes) for %s",
                    format_size(request->size).text, request->size,
                    inferpool_tag_name(request->tag));
    pool->refusals++;
    if (traced_pool == pool)
        trace_event(TRACE_REFUSE, NULL, request->size, request->tag);
    reaper_watch(pool);
    return status;
}

void inferpool_private_refuse_nth(inferpool_pool *pool, uint64_t nth, bool persist) {
    pool->refuse_persistently = persist;
    pool->refusal_countdown = nth;
}

bool pool_refuses_for_test(inferpool_pool *pool, const BlockRequest *request) {
    size_t left = pool->refusal_countdown;
    do {
        if (left == 0 || (left == 1 && pool->refuse_persistently))
            break;
    } while (!atomic_compare_exchange_weak(&pool->refusal_countdown, &left, left - 1));
    if (left != 1)
        return false;
    large_lock(&pool->large);
    describe_refusal(pool, request);
    large_unlock(&pool->large);
    return true;
}
