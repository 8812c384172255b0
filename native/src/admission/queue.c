#include "admission/queue.h"

#include "admission/group.h"
#include "budget/watch.h"
#include "ledger/ledger.h"

#include <stdlib.h>

#define CLAIMS_IN_GROUP 1024
#define REPORT_STEPS 64

Queue queue;
_Atomic(const Budget *) metered_budget;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_news;
static void *(*_Atomic before_sleep)(void);
static void (*_Atomic after_sleep)(void *);

/* The latest snapshot: this process's claims, and after them the group's. Each limit that is set
 * has a view of it. */
static Claim claims[CLAIMS_IN_GROUP];
static size_t own_count, own_held;
static QueueSnapshot views[2];
static size_t view_count;

#define FOR_EACH_REQUEST(each, list)                                                               \
    for (Request * (each) = (list).first; (each); (each) = (each)->entry.next)

uint64_t queue_lock(void) {
    mutex_lock(&lock, LOCK_ADMISSION);
    return os_now_ns();
}

void queue_unlock(void) {
    bool wakes = has_news;
    has_news = false;
    mutex_unlock(&lock, LOCK_ADMISSION);
    if (wakes)
        ledger_announce_change();
}

static RequestList *list_of(const Request *request) {
    return request->entry.claim.stage == CLAIM_WAITING ? &queue.waiting : &queue.started;
}

static void link_by_ticket(Request *request) {
    RequestList *list = list_of(request);
    Entry *entry = &request->entry;
    Request *previous = list->last;
    while (previous && previous->entry.claim.ticket > entry->claim.ticket)
        previous = previous->entry.previous;
    entry->previous = previous;
    entry->next = previous ? previous->entry.next : list->first;
    *(previous ? &previous->entry.next : &list->first) = request;
    *(entry->next ? &entry->next->entry.previous : &list->last) = request;
    entry->is_queued = true;
}

static void unlink_request(Request *request) {
    RequestList *list = list_of(request);
    Entry *entry = &request->entry;
    *(entry->previous ? &entry->previous->entry.next : &list->first) = entry->next;
    *(entry->next ? &entry->next->entry.previous : &list->last) = entry->previous;
    entry->is_queued = false;
}

static bool is_outside(const Request *request) {
    return request->entry.claim.flags & CLAIM_OUTSIDE;
}

static bool requests_run(void) {
    FOR_EACH_REQUEST (each, queue.started)
        if (!is_outside(each))
            return true;
    return false;
}

/* Taking a snapshot. */

size_t queue_outside_peak(const Request *request) {
    return smaller(larger(request->entry.outside_peak, queue.outside.peak),
                   queue.outside_allocated - request->entry.outside_allocated);
}

static void update_baseline(uint64_t now) {
    Budget *budget = queue.budget;
    size_t live = budget->live(budget->owner), outside = live, working = queue.outside.used;
    FOR_EACH_REQUEST (each, queue.started) {
        Claim *claim = &each->entry.claim;
        size_t used = each->meter.used;
        each->meter.published = used;
        /* A count is too high if another thread has freed the request's blocks. */
        claim->used = smaller(used, outside);
        claim->peak = larger(claim->peak, each->meter.peak);
        each->entry.outside_peak = queue_outside_peak(each);
        outside -= claim->used;
    }
    baseline_update(&queue.baseline, live, outside, working, requests_run(), now);
    /* Requests free inputs that other threads have allocated. */
    meter_lower(&queue.outside, excess_over(working, queue.baseline.held));
    queue.outside.peak = queue.outside.published = queue.outside.used;
}

/* Counts what other threads use against an explicit request's reservation, as far as that goes. */
static Claim with_outside_work(const Request *request, size_t *unassigned) {
    Claim claim = request->entry.claim;
    if (request->entry.spec.automatic || claim.stage != CLAIM_RUNNING)
        return claim;
    size_t share = smaller(*unassigned, excess_over(claim.reserved, claim.used));
    *unassigned -= share;
    claim.used += share;
    claim.peak += request->entry.outside_peak;
    claim.idle_ns = larger(claim.idle_ns, queue.outside_idle_ns);
    return claim;
}

static void publish(uint64_t now) {
    update_baseline(now);
    ClaimList list = {claims, 0, CLAIMS_IN_GROUP / 2};
    size_t outside_work = smaller(queue.outside.used, queue.baseline.held);
    size_t unassigned = outside_work, running = 0;
    if (queue.waiting.first)
        claim_list_add(&list, &queue.waiting.first->entry.claim);
    /* The blocked ones first, since only running ones may be merged when the list is full. */
    FOR_EACH_REQUEST (each, queue.started)
        if (each->is_waiting)
            claim_list_add(&list, &each->entry.claim);
    FOR_EACH_REQUEST (each, queue.started) {
        if (each->is_waiting)
            continue;
        Claim claim = with_outside_work(each, &unassigned);
        claim_list_add(&list, &claim);
        running += !each->entry.is_detached && !is_outside(each);
    }
    own_count = list.count;
    own_held = queue.baseline.held - (outside_work - unassigned);
    group_publish(claims, own_count, own_held, now);

    Budget *budget = queue.budget;
    bool is_metered = queue.started.first || queue.baseline.held;
    metered_budget = is_metered ? budget : NULL;
    size_t baseline = is_metered ? queue.baseline.bytes : ALL_THAT_IS_LIVE;
    if (baseline != budget->baseline)
        budget_set_baseline(budget, baseline);
    queue.running_count = running;
    if (budget->stats_page) {
        page_store(&budget->stats_page->running, running);
        page_store(&budget->stats_page->waiting, queue.waiting_count);
    }
}

static void take_snapshot(RequestRoom room, uint64_t now) {
    QueueSnapshot own = {smaller(room.own, ALL_THE_ROOM), own_held, queue.timeout_ns, claims,
                         own_count};
    view_count = 0;
    if (room.group != NO_CEILING) {
        ClaimList list = {claims, own_count, CLAIMS_IN_GROUP};
        size_t held = own_held + group_read(&list, now);
        views[view_count++] = (QueueSnapshot){smaller(room.group, ALL_THE_ROOM), held,
                                              own.timeout_ns, claims, list.count};
    }
    if (room.own != NO_CEILING || !view_count)
        views[view_count++] = own;
    queue.report_step = smaller(room.own, room.group) / REPORT_STEPS;
}

static RoomDetails details_in(const QueueSnapshot *view, const Request *request) {
    RoomDetails details = {view->room, queue.baseline.bytes, .held = view->held};
    for (const Claim *other = view->claims; other < view->claims + view->count; other++) {
        if (other->stage == CLAIM_WAITING || other->flags & CLAIM_OUTSIDE)
            continue;
        if (other->ticket == request->entry.claim.ticket) {
            /* It cannot be told from other requests' inputs. */
            details.held += excess_over(other->used, request->entry.claim.used);
            continue;
        }
        details.others++;
        details.others_elsewhere += other >= view->claims + own_count;
        details.used += other->used;
        details.claimed += larger(other->used, other->reserved);
    }
    return details;
}

static RoomDetails tightest_details(const Request *request) {
    RoomDetails first = details_in(&views[0], request);
    RoomDetails last = details_in(&views[view_count - 1], request);
    bool first_is_tighter = excess_over(first.room, first.held + first.used) <
                            excess_over(last.room, last.held + last.used);
    RoomDetails tightest = first_is_tighter ? first : last;
    tightest.room = smaller(first.room, last.room);
    return tightest;
}

RoomDetails queue_details(const Request *request, uint64_t now) {
    static const Request nobody;
    publish(now);
    take_snapshot(budget_request_room(queue.budget), now);
    return tightest_details(request ? request : &nobody);
}

size_t queue_bytes_in_use(void) {
    size_t bytes = queue.outside.used;
    FOR_EACH_REQUEST (each, queue.started)
        bytes += each->meter.used;
    return bytes;
}

uint64_t queue_this_thread(void) {
    static uint64_t threads;
    static _Thread_local uint64_t own;
    if (!own)
        own = ++threads;
    return own;
}

bool queue_thread_is_shared(uint64_t thread, const Request *request) {
    FOR_EACH_REQUEST (each, queue.started)
        if (each != request && each->entry.thread == thread)
            return true;
    return false;
}

/* Changes of stage. */

Request *queue_new_request(void) {
    Request *request = queue.unused;
    if (request)
        queue.unused = request->entry.next;
    else
        request = calloc(1, sizeof *request);
    if (!request)
        return NULL;
    request->entry = (Entry){.members = 1};
    request->root = request;
    request->meter.used = request->meter.peak = 0;
    return request;
}

static void begin_waiting(Request *request, uint64_t now) {
    request->entry.asked_ns = request->entry.moved_ns = now;
    request->entry.horizon = ledger_take_ticket();
    request->is_waiting = true;
    queue.waiting_count += !is_outside(request);
}

static void end_waiting(Request *request, uint64_t now) {
    if (!request->is_waiting)
        return;
    uint64_t waited = now - request->entry.asked_ns;
    request->entry.waited_ns += waited;
    queue.waited_ns += waited;
    queue.waiting_count -= !is_outside(request);
    request->is_waiting = false;
    has_news |= waited > 0;
}

void queue_add(Request *request, uint64_t now) {
    update_baseline(now);
    baseline_deduct_inputs(&queue.baseline, request->entry.spec.input_bytes);
    request->entry.revision = UINT64_MAX;
    request->entry.sleeper = request->entry.spec.on_thread ? request->entry.thread : 0;
    link_by_ticket(request);
    begin_waiting(request, now);
}

void queue_block(Request *request, size_t wanted, size_t least, uint64_t now) {
    Claim *claim = &request->entry.claim;
    if (!request->is_waiting)
        begin_waiting(request, now);
    request->entry.sleeper = queue_this_thread();
    const QueueSnapshot *last = &views[view_count - 1];
    *claim = policy_block(last->room < views[0].room ? last : views, *claim, wanted, least);
}

void queue_unblock(Request *request, uint64_t now) {
    request->entry.claim.stage = CLAIM_RUNNING;
    request->entry.claim.least = 0;
    end_waiting(request, now);
}

void queue_remove(Request *request, uint64_t now) {
    /* Its blocks that are still live now count as results. */
    request->meter.used = 0;
    update_baseline(now);
    unlink_request(request);
    end_waiting(request, now);
    has_news |= group_has_waiters();
    if (!is_outside(request))
        queue.outside_has_given_up = false;
    if (!requests_run())
        queue.outside.used = queue.outside.peak = 0;
}

static void set_claim(Request *request, Claim claim) {
    unlink_request(request);
    request->entry.claim = claim;
    link_by_ticket(request);
}

static void note_start(Request *request, uint64_t now) {
    request->entry.started_ns = now;
    request->entry.had_company = false;
    request->entry.outside_allocated = queue.outside_allocated;
    FOR_EACH_REQUEST (each, queue.started)
        if (each != request && !is_outside(each))
            each->entry.had_company = request->entry.had_company = true;
    if (!request->entry.had_company)
        queue.outside.used = queue.outside.peak = 0;
}

static void give_up(Request *request, Action action, uint64_t now) {
    Entry *entry = &request->entry;
    bool has_started = entry->claim.stage == CLAIM_BLOCKED;
    size_t estimate = entry->estimate.is_guess || entry->reruns ? 0 : entry->estimate.bytes;
    entry->refusal = (Refusal){action == ACTION_TIME_OUT ? CAUSE_TIMEOUT : CAUSE_CROWDED,
                               larger(estimate, entry->claim.least), tightest_details(request)};
    entry->has_given_up = true;
    has_started ? queue_unblock(request, now) : queue_remove(request, now);
}

/* Deciding. */

static void update_estimate(Request *request) {
    Entry *entry = &request->entry;
    if (entry->revision == needs_revision() || entry->reruns || is_outside(request))
        return;
    entry->revision = needs_revision();
    entry->estimate = needs_estimate(&entry->spec);
    if (entry->estimate.is_guess && entry->spec.expected_bytes)
        entry->estimate = (Estimate){entry->spec.expected_bytes, .is_known = true};
    if (!entry->estimate.is_known)
        entry->estimate.bytes =
            claim_first_guess(smaller(views[0].room, views[view_count - 1].room));
    Claim *claim = &entry->claim;
    claim->flags =
        (claim->flags & ~(uint64_t)CLAIM_GUESSED) | (entry->estimate.is_guess ? CLAIM_GUESSED : 0);
    claim->wanted = claim->stage == CLAIM_WAITING
                        ? entry->estimate.bytes
                        : claim_next_reservation(claim, entry->estimate.bytes, claim->least);
}

/* An automatic request's timeout starts anew whenever one that it found there ends. */
static Waits waits_of(Request *request, uint64_t now) {
    Entry *entry = &request->entry;
    uint64_t ahead = 0;
    for (const Claim *other = claims; other < claims + views[0].count; other++)
        ahead += other->ticket < entry->horizon ? other->ticket : 0;
    if (ahead != entry->ahead)
        entry->moved_ns = now;
    entry->ahead = ahead;
    uint64_t present = now - entry->asked_ns, total = entry->waited_ns + present;
    return (Waits){total, entry->spec.automatic ? now - entry->moved_ns : total, present};
}

static Decision decide(const Request *request, Waits waits, uint64_t now) {
    const Claim *claim = &request->entry.claim;
    if (!admission_is_on())
        return (Decision){ACTION_GRANT, claim->least, true};
    Decision decision = {ACTION_GRANT, SIZE_MAX, true};
    for (size_t i = 0; i < view_count; i++) {
        Decision in_view = policy_decide(&views[i], claim, waits, now);
        decision.action = in_view.action > decision.action ? in_view.action : decision.action;
        decision.reserved = smaller(decision.reserved, in_view.reserved);
        decision.is_trusted &= in_view.is_trusted;
    }
    /* Its thread would wait for a request that only this thread can finish. */
    uint64_t sleeper = request->entry.sleeper;
    if (decision.action == ACTION_WAIT && sleeper && queue_thread_is_shared(sleeper, request))
        return (Decision){ACTION_GRANT, claim->least, true};
    return decision;
}

/* Another process may be granting the same room. So the grant is published first, and stands only
 * if a second look agrees. */
static void grant(Request *request, Decision decision, Waits waits, RequestRoom room,
                  uint64_t now) {
    Entry *entry = &request->entry;
    Claim asking = entry->claim;
    uint64_t started_ns = asking.stage == CLAIM_WAITING ? now : entry->started_ns;
    Claim granted = claim_granted(asking, decision.reserved, decision.is_trusted, started_ns, now);
    set_claim(request, granted);
    if (room.group != NO_CEILING) {
        publish(now);
        take_snapshot(room, now);
        entry->claim = asking;
        bool stands = decide(request, waits, now).action == ACTION_GRANT;
        entry->claim = granted;
        if (!stands) {
            set_claim(request, asking);
            return;
        }
    }
    if (asking.stage == CLAIM_WAITING)
        note_start(request, now);
    request->meter.allowed = asking.least;
    end_waiting(request, now);
}

static void review_list(const RequestList *list, RequestRoom room, uint64_t now) {
    for (Request *each = list->first, *next; each; each = next) {
        next = each->entry.next;
        if (!each->is_waiting)
            continue;
        update_estimate(each);
        Waits waits = waits_of(each, now);
        Decision decision = decide(each, waits, now);
        if (decision.action == ACTION_WAIT)
            continue;
        decision.action == ACTION_GRANT ? grant(each, decision, waits, room, now)
                                        : give_up(each, decision.action, now);
        publish(now);
        if (next || list == &queue.started)
            take_snapshot(room, now);
    }
}

void queue_review(uint64_t now) {
    publish(now);
    bool any_waits = queue.waiting.first;
    FOR_EACH_REQUEST (each, queue.started)
        any_waits |= each->is_waiting;
    if (!any_waits)
        return;
    RequestRoom room = budget_request_room(queue.budget);
    take_snapshot(room, now);
    review_list(&queue.started, room, now);
    review_list(&queue.waiting, room, now);
}

/* Waiting. */

void inferpool_private_set_sleep_hooks(void *(*before)(void), void (*after)(void *state)) {
    after_sleep = after;
    before_sleep = before;
}

uint32_t inferpool_private_poll_requests(uint32_t seen) {
    static uint32_t reviewed_changes;
    static uint64_t reviewed_ns;
    void *(*before)(void) = before_sleep;
    void *state = before ? before() : NULL;
    ledger_await_change(seen, POLL_NS);
    watch_while_waiting(queue.budget);
    uint64_t now = queue_lock();
    uint32_t changes = ledger_changes();
    /* A change wakes every thread that waits, and one review does for all. */
    if (changes != reviewed_changes || now - reviewed_ns >= POLL_NS / 2) {
        reviewed_changes = changes;
        reviewed_ns = now;
        queue_review(now);
    }
    queue_unlock();
    if (before)
        after_sleep(state);
    return changes;
}

bool queue_await(Request *request, const RequestSpec *spec, bool in_allocation) {
    /* Not the present count, so that the first poll looks without sleeping. */
    for (uint32_t seen = ledger_changes() - 1; request->is_waiting;) {
        if (spec->is_cancelled && spec->is_cancelled(spec->context, in_allocation))
            return false;
        seen = inferpool_private_poll_requests(seen);
    }
    return true;
}

/* What the pool calls. */

void admission_configure(Budget *of_default_pool, uint64_t timeout_ns) {
    queue.timeout_ns = timeout_ns;
    queue.budget = of_default_pool;
}

bool admission_is_on(void) {
    const Budget *budget = queue.budget;
    return budget && budget->limited && queue.timeout_ns;
}

void admission_add_stats(const Budget *budget, inferpool_stats *stats) {
    if (budget != queue.budget)
        return;
    stats->refusals += queue.timed_out_unstarted;
    stats->requests_running = queue.running_count;
    stats->requests_waiting = queue.waiting_count;
    stats->waited_ns = queue.waited_ns;
    stats->reruns = queue.reruns;
    stats->busy_refusals = queue.busy;
    stats->too_large_refusals = queue.too_large;
}

void admission_before_fork(void) {
    mutex_lock(&lock, LOCK_ADMISSION);
}

/* The requests are the parent's. One that waited is let go, in case the child runs its event loop.
 * To the child, all that it has inherited is baseline. */
void admission_after_fork(bool in_child) {
    if (in_child && queue.budget) {
        for (Request *each;
             (each = queue.started.first ? queue.started.first : queue.waiting.first);) {
            unlink_request(each);
            each->is_waiting = false;
        }
        queue.waiting_count = queue.outside.used = queue.outside.peak = 0;
        queue.baseline = (Baseline){0};
        publish(os_now_ns());
    }
    mutex_unlock(&lock, LOCK_ADMISSION);
}
