#include "admission/request.h"

#include "admission/group.h"
#include "admission/meter.h"
#include "inferpool_private.h"
#include "ledger/ledger.h"

#define MOST_RERUNS 3

static bool is_part(const Request *request) {
    return request->root != request;
}

static void reset_meter(Request *request) {
    request->meter.used = request->meter.peak = request->meter.allowed = request->meter.due_ns = 0;
    request->meter.most = request->entry.need_at_spill = 0;
    request->entry.outside_refusals = queue.outside_refusals;
}

static void join_queue(Request *request, uint64_t now) {
    Entry *entry = &request->entry;
    bool may_rerun = entry->spec.rerun && entry->reruns < MOST_RERUNS;
    entry->claim =
        (Claim){entry->claim.ticket, CLAIM_WAITING,
                (may_rerun ? CLAIM_RERUNNABLE : 0) | (entry->spec.on_thread ? CLAIM_ON_THREAD : 0) |
                    (entry->spec.automatic ? CLAIM_AUTOMATIC : 0) |
                    (entry->spec.splits_first ? CLAIM_SPLITTABLE : 0),
                .wanted = entry->estimate.bytes};
    entry->refusal.cause = CAUSE_NONE;
    entry->has_given_up = false;
    queue_add(request, now);
    queue_review(now);
}

/* One that has finished is kept only by its parts, and takes no more from elsewhere. */
static bool takes_parts(const Request *root) {
    return root->entry.is_queued && root->entry.claim.stage != CLAIM_WAITING &&
           (!root->entry.is_finished || meter_request() == root);
}

Request *inferpool_private_request_open(const RequestSpec *spec, Request *outer) {
    uint64_t now = queue_lock();
    Request *root = outer ? outer->root : NULL, *request = queue_new_request();
    if (request) {
        request->entry.spec = *spec;
        request->entry.thread = queue_this_thread();
        reset_meter(request);
        if (root && takes_parts(root)) {
            /* An earlier part's refusal must not be taken for this one's. */
            if (root->entry.members == 1 && root->entry.refusal.cause == CAUSE_TOO_LARGE)
                root->entry.refusal.cause = CAUSE_NONE;
            request->root = root;
            root->entry.members++;
        } else {
            request->entry.claim.ticket = ledger_take_ticket();
            join_queue(request, now);
        }
    }
    queue_unlock();
    return request;
}

/* Ends the request's own share of its work. It stays in the queue while it has parts. */
static void leave(Request *request, uint64_t now) {
    Entry *entry = &request->entry;
    if (entry->is_finished)
        return;
    entry->is_finished = true;
    entry->thread = 0;
    meter_unbind(request);
    meter_release(request, now);
    if (is_part(request))
        meter_release(request->root, now);
}

void inferpool_private_request_close(Request *request) {
    uint64_t now = queue_lock();
    leave(request, now);
    request->entry.is_closed = true;
    request->entry.members++;
    meter_release(request, now);
    queue_unlock();
}

void inferpool_private_request_detach(Request *request) {
    uint64_t now = queue_lock();
    meter_unbind(request);
    request->entry.thread = 0;
    request->entry.is_detached = true;
    queue_review(now);
    queue_unlock();
}

bool inferpool_private_request_is_waiting(const Request *request) {
    return request->is_waiting;
}

static void fail_with(Request *request, Refusal verdict) {
    request->entry.verdict = verdict;
    if (!is_part(request) && !request->entry.spec.has_fallback)
        (*(verdict.cause == CAUSE_TOO_LARGE ? &queue.too_large : &queue.busy))++;
}

void inferpool_private_count_failed_request(const Request *outer, bool busy) {
    queue_lock();
    if (admission_is_on() && !(outer && takes_parts(outer->root)))
        (*(busy ? &queue.busy : &queue.too_large))++;
    queue_unlock();
}

bool request_start(Request *request) {
    Entry *entry = &request->entry;
    bool is_decided = queue_await(request, &entry->spec, false);
    uint64_t now = queue_lock();
    bool has_timed_out = is_decided && entry->refusal.cause == CAUSE_TIMEOUT && !entry->is_queued;
    if (has_timed_out) {
        fail_with(request, entry->refusal);
        queue.timed_out_unstarted++;
        if (queue.budget->stats_page)
            queue.budget->stats_page->refusals++;
    }
    if (has_timed_out || !is_decided)
        leave(request, now);
    else if (entry->spec.on_thread)
        meter_bind(request);
    queue_unlock();
    return !has_timed_out;
}

/* For a block that was refused on a thread outside requests. Now that the request's work has
 * unwound, what has been freed since shows how much of the memory was its own. */
static Refusal judge_outside_refusal(const Request *request, const OutsideRefusal *outside,
                                     uint64_t now) {
    Refusal refusal = outside->refusal;
    /* That thread took this request for one of the others. */
    refusal.details.others = excess_over(refusal.details.others, 1);
    refusal.details.claimed = excess_over(refusal.details.claimed, request->entry.claim.reserved);
    if (refusal.cause == CAUSE_TOO_LARGE || request->entry.had_company)
        return refusal;
    refusal.needed += excess_over(outside->in_use, queue_bytes_in_use());
    bool had_no_rival = !refusal.details.others_elsewhere;
    RoomDetails details = queue_details(request, now);
    if (refusal.needed > details.room || (had_no_rival && meter_is_alone(&details)))
        return (Refusal){CAUSE_TOO_LARGE, refusal.needed, details};
    return refusal;
}

/* CAUSE_NONE if this process's default pool has refused it nothing. */
static Refusal judge(const Request *request, inferpool_status outcome, uint64_t now) {
    const Request *root = request->root;
    size_t before = request->entry.outside_refusals;
    if (root->entry.refusal.cause != CAUSE_NONE || before == queue.outside_refusals)
        return root->entry.refusal;
    /* Blocks of both kinds may have been refused, and only the outcome can tell which was its. */
    bool is_busy = outcome == INFERPOOL_PRIVATE_TOO_LARGE ? queue.outside_too_large.serial <= before
                                                          : queue.outside_busy.serial > before;
    return judge_outside_refusal(root, is_busy ? &queue.outside_busy : &queue.outside_too_large,
                                 now);
}

/* It keeps its place in line, and asks for all that a request can have. */
static void rerun(Request *request, uint64_t now) {
    meter_unbind(request);
    queue_remove(request, now);
    reset_meter(request);
    request->entry.reruns++;
    request->entry.estimate = (Estimate){.bytes = ALL_THE_ROOM};
    queue.reruns++;
    join_queue(request, now);
}

/* A model's need follows from its inputs' shapes, so this holds for the next call too. */
static void learn_lower_bound(const Request *request, const Refusal *too_large) {
    size_t around = is_part(request) ? request->root->meter.used : 0;
    /* Its inputs and gaps may have filled the rest of the room. */
    size_t room = too_large->details.room + too_large->details.own_inputs;
    needs_learn(&request->entry.spec, excess_over(larger(too_large->needed, room + 1), around),
                SIZE_MAX);
}

bool request_finish(Request *request, inferpool_status outcome) {
    Entry *entry = &request->entry;
    uint64_t now = queue_lock();
    bool is_running = !entry->is_finished && request->root->entry.is_queued;
    bool is_refused = outcome == INFERPOOL_ERROR_LIMIT || outcome == INFERPOOL_ERROR_BUSY ||
                      outcome == INFERPOOL_PRIVATE_TOO_LARGE;
    Refusal verdict = is_running && is_refused ? judge(request, outcome, now) : (Refusal){0};
    bool reruns = meter_reruns_after(request, &verdict);
    if (reruns) {
        rerun(request, now);
    } else if (is_running) {
        if (verdict.cause == CAUSE_TOO_LARGE && entry->spec.automatic)
            learn_lower_bound(request, &verdict);
        if (verdict.cause != CAUSE_NONE)
            fail_with(request, verdict);
        entry->is_served = outcome == INFERPOOL_OK;
    }
    if (!reruns)
        leave(request, now);
    queue_unlock();
    return reruns;
}

uint64_t request_take_wait_ns(Request *request) {
    queue_lock();
    uint64_t waited_ns = request->entry.waited_ns - request->entry.reported_wait_ns;
    request->entry.reported_wait_ns = request->entry.waited_ns;
    queue_unlock();
    return waited_ns;
}

bool inferpool_private_request_is_part(const Request *request) {
    return is_part(request);
}

bool inferpool_private_any_request_waits(void) {
    return queue.waiting_count || group_has_waiters();
}

bool inferpool_private_room_is_contested(void) {
    if (!admission_is_on())
        return false;
    uint64_t now = queue_lock();
    RoomDetails details = queue_details(meter_request(), now);
    queue_unlock();
    return details.claimed > details.room / KEPT_SHARE || inferpool_private_any_request_waits();
}

inferpool_private_estimate inferpool_private_request_estimate(const RequestSpec *spec) {
    queue_lock();
    Estimate estimate = needs_estimate(spec);
    RequestRoom rooms = budget_request_room(queue.budget);
    queue_unlock();
    return (inferpool_private_estimate){estimate.bytes, estimate.least,
                                        smaller(rooms.own, rooms.group), estimate.is_guess};
}

Request *inferpool_private_request_of_thread(void) {
    return meter_request();
}
