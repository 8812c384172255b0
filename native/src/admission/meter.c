#include "admission/meter.h"

#include "base/block.h"
#include "ledger/ledger.h"

#define MOST_ATTEMPTS 32
/* A request that allocates tells the queue so this often, which is well within TRUST_NS. */
#define REPORT_GAP (20 * MILLISECOND)
/* Gaps between blocks count against the limit too, so a block can be refused although the figures
 * have room for it. Each such refusal asks for a further sixteenth of the room. */
#define GAP_SHARE 16
#define NEGLIGIBLE_SHARE 64

static _Thread_local Binding bound;

static Request *bound_request(void) {
    Binding binding = bound;
    return binding.request && binding.request->binding == binding.serial ? binding.request : NULL;
}

Request *meter_request(void) {
    Request *request = bound_request();
    return request ? request->root : NULL;
}

void meter_bind(Request *request) {
    static uint64_t serials;
    request->binding = ++serials;
    request->entry.replaced = bound;
    bound = (Binding){request, serials};
}

void meter_unbind(Request *request) {
    if (bound.request == request && bound.serial == request->binding)
        bound = request->entry.replaced;
    request->binding = 0;
}

/* Counting. */

static Meter *meter_of(Request *request) {
    return request ? &request->meter : &queue.outside;
}

static void count(Meter *meter, ptrdiff_t bytes) {
    if (bytes < 0)
        meter_lower(meter, -(size_t)bytes);
    else
        raise_to(&meter->peak, atomic_fetch_add(&meter->used, (size_t)bytes) + (size_t)bytes);
}

/* A part has a count of its own too, so that its need is learned. */
void meter_add(ptrdiff_t bytes) {
    Request *request = bound_request(), *root = request ? request->root : NULL;
    if (request != root)
        count(&request->meter, bytes);
    if (!request && bytes > 0)
        queue.outside_allocated += (size_t)bytes;
    count(meter_of(root), bytes);
}

/* NULL if the thread's request has left the queue. With the lock, the answer stays true. */
static Request *queued_request(void) {
    Request *request = meter_request();
    return request && request->entry.is_queued ? request : NULL;
}

static void note_activity(Request *request, uint64_t now) {
    meter_of(request)->due_ns = now + REPORT_GAP;
    if (!request) {
        const Request *oldest = queue.started.first;
        queue.outside_idle_ns = claim_idle_from(oldest ? oldest->entry.started_ns : now, now);
        return;
    }
    Claim *claim = &request->entry.claim;
    claim->idle_ns = claim_idle_from(request->entry.started_ns, now);
    claim->peak = larger(claim->peak, request->meter.peak);
    /* This must still hold once the estimate is no longer trusted. */
    request->meter.allowed = claim_allowance(claim, larger(now, claim->trusted_until_ns));
}

/* Unless another of its threads is blocked in one. */
static void end_allocation(Request *request) {
    if (request && !request->is_waiting)
        request->entry.claim.least = 0;
}

OFF_THE_WARM_PATH static void tell_queue(bool has_allocated) {
    KEEP_ERRNO();
    uint64_t now = queue_lock();
    Request *request = queued_request();
    if (has_allocated)
        note_activity(request, now);
    end_allocation(request);
    queue_review(now);
    queue_unlock();
}

void meter_report(ptrdiff_t bytes) {
    meter_add(bytes);
    Meter *meter = meter_of(meter_request());
    size_t used = peek(&meter->used), published = peek(&meter->published);
    size_t change = larger(used, published) - smaller(used, published);
    size_t size = bytes < 0 ? -(size_t)bytes : (size_t)bytes;
    if (larger(change, size) >= peek(&queue.report_step) || os_now_ns() >= meter->due_ns)
        tell_queue(bytes > 0);
}

bool meter_covers(size_t bytes) {
    Request *request = meter_request();
    return !request || (peek(&request->meter.used) + bytes <= peek(&request->meter.allowed) &&
                        os_now_ns() < request->meter.due_ns);
}

/* Blocking. */

static void learn_need(const Request *request) {
    const Entry *entry = &request->entry;
    const Request *root = request->root;
    size_t own = larger(smaller(request->meter.peak, root->meter.peak), entry->need_at_spill);
    size_t all = own + (entry->spec.automatic ? 0 : queue_outside_peak(root));
    /* In company, what other threads allocated may have been another request's work. */
    size_t least = root->entry.had_company ? own : all;
    needs_learn(&entry->spec, least, entry->need_at_spill ? SIZE_MAX : all);
}

void meter_release(Request *request, uint64_t now) {
    Entry *entry = &request->entry;
    if (--entry->members)
        return;
    if (entry->is_served)
        learn_need(request);
    entry->is_served = false;
    if (entry->is_queued) {
        queue_remove(request, now);
        queue_review(now);
    }
    if (entry->is_closed) {
        entry->next = queue.unused;
        queue.unused = request;
    }
}

/* Waits for the decision on a blocked claim, without the lock. Returns the time. */
static uint64_t await_decision(Request *request, uint64_t now) {
    queue_review(now);
    if (!request->is_waiting)
        return now;
    /* Another thread may end the request, and whatever the spec points to, unless this is its own.
     */
    RequestSpec spec =
        request->entry.thread == queue_this_thread() ? request->entry.spec : (RequestSpec){0};
    queue_unlock();
    bool is_decided = queue_await(request, &spec, true);
    now = queue_lock();
    if (!is_decided && request->is_waiting) {
        request->entry.has_given_up = true;
        request->entry.claim.flags &= ~(uint64_t)CLAIM_RERUNNABLE;
        queue_unblock(request, now);
    }
    return now;
}

/* Returns whether the request may go on to use `least`. */
static bool block_request(Request *request, size_t least, uint64_t now) {
    Entry *entry = &request->entry;
    /* Another of its threads is blocked, and will allocate too. */
    if (request->is_waiting)
        least += excess_over(entry->claim.least, request->meter.used);
    size_t wanted = claim_next_reservation(&entry->claim, entry->estimate.bytes, least);
    queue_block(request, wanted, least, now);
    entry->members++;
    now = await_decision(request, now);
    /* A cancelled request goes on if it can, so that its runtime reports the cancellation. */
    bool may_go_on = !entry->has_given_up || entry->refusal.cause == CAUSE_NONE;
    note_activity(request, now);
    meter_release(request, now);
    return may_go_on;
}

/* The waiter is not on the stack, since Python ends a daemon thread in its wait at exit. */
static bool block_outside(size_t bytes, uint64_t now) {
    Request *waiter = queue_new_request();
    if (!waiter)
        return false;
    uint64_t flags = CLAIM_OUTSIDE | (queue.running_count ? CLAIM_MAYBE_HELPER : 0);
    waiter->entry.claim = (Claim){ledger_take_ticket(), CLAIM_BLOCKED, flags, .least = bytes};
    waiter->entry.is_closed = true;
    queue_add(waiter, now);
    now = await_decision(waiter, now);
    bool has_given_up = waiter->entry.has_given_up;
    queue.outside_has_given_up |= has_given_up;
    meter_release(waiter, now);
    return !has_given_up;
}

/* After one wait has failed, a runtime that serves its caller past the limit would wait again for
 * each further block. */
static bool can_wait(const Request *request) {
    bool has_given_up = request ? request->entry.has_given_up : queue.outside_has_given_up;
    return admission_is_on() && !has_given_up &&
           !queue_thread_is_shared(queue_this_thread(), request);
}

/* Its count is too high if other threads have freed its blocks. */
static size_t corrected_use(Request *request) {
    size_t used = request->meter.used;
    const Budget *budget = queue.budget;
    size_t most = excess_over(budget->live(budget->owner), queue.baseline.after_request);
    meter_lower(&request->meter, excess_over(used, most));
    return request->meter.used;
}

/* A request's own inputs stay for as long as it runs, so to it they are baseline. */
static RoomDetails details_for(const Request *request, uint64_t now) {
    RoomDetails details = queue_details(request, now);
    size_t held_here = smaller(queue.baseline.held, details.held);
    size_t inputs = request ? smaller(request->entry.spec.input_bytes, held_here) : 0;
    details.own_inputs = inputs;
    details.room = excess_over(details.room, inputs);
    details.held -= inputs;
    details.baseline += inputs;
    return details;
}

bool meter_reserve(size_t bytes) {
    KEEP_ERRNO();
    uint64_t now = queue_lock();
    Request *request = queued_request();
    bool may_go_on = true;
    if (request) {
        size_t least = corrected_use(request) + bytes;
        bool must_ask = least > claim_allowance(&request->entry.claim, now) && can_wait(request);
        /* A block that could never fit is left to the limit, which refuses it at once. */
        if (must_ask && least <= details_for(request, now).room) {
            may_go_on = block_request(request, least, now);
        } else if (now >= request->meter.due_ns) {
            note_activity(request, now);
            queue_review(now);
        }
    }
    queue_unlock();
    return may_go_on;
}

static void record_refusal(Request *request, Refusal refusal) {
    if (!request) {
        *(refusal.cause == CAUSE_TOO_LARGE ? &queue.outside_too_large : &queue.outside_busy) =
            (OutsideRefusal){refusal, ++queue.outside_refusals, queue_bytes_in_use()};
    } else if (refusal.cause == CAUSE_TOO_LARGE || request->entry.refusal.cause != CAUSE_TIMEOUT) {
        request->entry.refusal = refusal;
    }
    end_allocation(request);
}

bool meter_is_alone(const RoomDetails *details) {
    return details->used + details->held <= details->room / NEGLIGIBLE_SHARE;
}

bool meter_await_room(const Budget *budget, size_t bytes, bool may_wait, Attempts *attempts) {
    if (budget != queue.budget || !admission_is_on())
        return false;
    KEEP_ERRNO();
    uint64_t now = queue_lock();
    Request *request = queued_request();
    RoomDetails details = details_for(request, now);
    size_t room = details.room;
    size_t needed = (request ? request->entry.claim.used : 0) + smaller(bytes, SIZE_MAX / 2);
    /* With nothing else live before and after an attempt, gaps were in the way, or another worker's
     * request that came and went. Gaps cannot fill half of a group's room. */
    bool is_alone = meter_is_alone(&details);
    bool may_be_gaps = needed > room / 2 || !budget_is_shared(budget);
    bool is_too_large = needed > room || (is_alone && attempts->was_alone && may_be_gaps);
    size_t with_gaps = needed + attempts->count * (room / GAP_SHARE);
    bool tries_again = !is_too_large && attempts->count++ < MOST_ATTEMPTS;
    if (tries_again && !is_alone) {
        size_t least = larger(needed, smaller(with_gaps, room - room / NEGLIGIBLE_SHARE));
        tries_again = may_wait && can_wait(request) &&
                      (request ? block_request(request, least, now) : block_outside(least, now));
        request = queued_request();
    }
    attempts->was_alone = is_alone;
    attempts->is_busy = !is_too_large;
    Cause cause = is_too_large ? CAUSE_TOO_LARGE : CAUSE_CROWDED;
    if (!tries_again)
        record_refusal(request, (Refusal){cause, needed, details});
    queue_unlock();
    return tries_again;
}

bool meter_reruns_after(const Request *request, const Refusal *refusal) {
    return refusal->cause == CAUSE_CROWDED && refusal->details.others &&
           request->entry.claim.flags & CLAIM_RERUNNABLE && request->entry.members == 1;
}

bool meter_will_split_or_rerun(const Budget *budget) {
    if (budget != queue.budget)
        return false;
    queue_lock();
    const Request *part = bound_request(), *request = queued_request();
    bool has_way = part && request &&
                   (part->entry.spec.splits_first || request->entry.spec.splits_first ||
                    meter_reruns_after(request, &request->entry.refusal));
    queue_unlock();
    return has_way;
}

void meter_note_spill(const Budget *budget, size_t bytes) {
    if (budget != queue.budget || !meter_request())
        return;
    KEEP_ERRNO();
    uint64_t now = queue_lock();
    Request *request = queued_request();
    if (request) {
        Entry *entry = &request->entry;
        RoomDetails details = queue_details(request, now);
        size_t space = excess_over(details.room, details.held);
        request->meter.most = larger(space - space / KEPT_SHARE, 1);
        entry->claim.reserved = smaller(entry->claim.reserved, request->meter.most);
        entry->need_at_spill = larger(entry->need_at_spill, request->meter.used + bytes);
        entry->refusal.cause = CAUSE_NONE;
        end_allocation(request);
        note_activity(request, now);
        queue_review(now);
    }
    queue_unlock();
}

bool meter_prefers_disk(size_t bytes) {
    const Request *request = meter_request();
    size_t most = request ? peek(&request->meter.most) : 0;
    return most && peek(&request->meter.used) + bytes > most;
}
