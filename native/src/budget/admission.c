#include "budget/admission.h"

#include "base/os.h"
#include "budget/crowding.h"
#include "budget/ledger.h"
#include "budget/stall.h"
#include "budget/tally.h"

#include <sys/syscall.h>
#include <unistd.h>

#define REVIEW_GAP (2 * MILLISECOND)
#define INSPECTION_GAP (50 * MILLISECOND)
/* An overdraft is often the caller's own array, which no waiting will free. */
#define OVERDRAFT_PATIENCE (250 * MILLISECOND)
/* Results are mostly freed at once, or kept for good. */
#define RESULTS_PATIENCE (500 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(Budget *) budget;
static _Atomic uint64_t wait_ns;

static struct {
    RequestList waiting, running;
    uint64_t admissions, reviewed_ns, inspected_ns;
    uint32_t changes_reviewed;
    uint64_t forked_in; /* the ticket of the request inside which this process was forked */
    uint64_t ended_ns;  /* of the latest request to end */
    pid_t ended_on;
    bool has_news;
    Stall stall;
} gate;

static struct {
    _Atomic uint64_t waited_ns, reruns, busy, too_large, at_the_door;
} totals;

static _Thread_local pid_t thread_id;
static _Thread_local uint64_t joined_ticket; /* of the request that it last did a part of */

static pid_t own_thread(void) {
    if (!thread_id)
        thread_id = (pid_t)syscall(SYS_gettid);
    return thread_id;
}

static bool is_overdrawn(void) {
    return peek(&budget->charged) > peek(&budget->covered);
}

/* Looking at the scene. */

static void count_own(Crowd *own) {
    own->running = own->promised = own->seat_count = 0;
    own->company = COMPANY_ANY;
    for (const Request *each = gate.running.first; each; each = each->next)
        crowd_add(
            own, (Seat){each->claim.ticket, each->claim.bytes, each->worker, each->order.automatic},
            each->claim.company);
    own->has_head = gate.waiting.first;
    if (own->has_head)
        own->head = gate.waiting.first->claim;
}

static void read_others(Scene *scene, uint64_t now) {
    if (scene->room.group == NO_CEILING)
        scene->others = (Crowd){0};
    else
        board_read_others(&scene->others, now);
}

static void post(Scene *scene, uint64_t now) {
    count_own(&scene->own);
    /* The other processes need not keep a place for a request that cannot take it. */
    bool has_head = scene->own.has_head;
    scene->own.has_head = has_head && !is_overdrawn();
    board_post(&scene->own, gate.admissions, now);
    scene->own.has_head = has_head;
}

static void survey(Scene *scene, uint64_t now) {
    post(scene, now);
    gauge_update_standing(&scene->own);
    scene->room = budget_request_room(budget);
    crowding_set_shared(scene->room.group != NO_CEILING);
    read_others(scene, now);
}

static size_t least_room(const Scene *scene) {
    return smaller(scene->room.own, scene->room.group);
}

static Grounds grounds_in(const Scene *scene, size_t needed) {
    size_t of_group = scene->room.group == NO_CEILING ? 0 : tally_take().standing;
    return (Grounds){.overdrawn = is_overdrawn(),
                     .needed = needed,
                     .room = least_room(scene),
                     .standing = gauge_standing(),
                     .standing_elsewhere = excess_over(of_group, gauge_standing()),
                     .running_here = scene->own.running,
                     .running_elsewhere = crowding_neighbours().running,
                     .promised = scene->own.promised + scene->others.promised};
}

/* Letting requests in. */

static void size_up(Request *request, uint64_t now) {
    Estimate estimate = request->estimate = needs_estimate(&request->order);
    request->revision = needs_revision();
    request->known_excess = needs_known_excess(&request->order, now);
    request->claim.bytes = estimate.bytes;
    if (request->is_rerun || estimate.certainty == NEED_UNKNOWN)
        request->claim.company = COMPANY_NONE;
    else if (estimate.certainty == NEED_BOUNDED)
        request->claim.company = COMPANY_ELSEWHERE;
    else if (request->has_waited && estimate.certainty == NEED_ROUGH)
        request->claim.company = COMPANY_ELSEWHERE; /* the estimate may be why it waits */
    else
        request->claim.company = COMPANY_ANY;
}

static void stop_waiting(Request *request, uint64_t now) {
    list_remove(&gate.waiting, request);
    if (!request->has_waited)
        return;
    uint64_t waited = excess_over(now, request->queued_ns);
    request->waited_ns += waited;
    totals.waited_ns += waited;
    gate.has_news = true;
}

static void turn_away(Request *request, Stage verdict, Grounds grounds, uint64_t now) {
    stop_waiting(request, now);
    ++*(verdict == INFERPOOL_PRIVATE_BUSY ? &totals.busy : &totals.too_large);
    totals.at_the_door++;
    if (budget->beacon)
        budget->beacon->refusals++;
    request->grounds = grounds;
    request->grounds.busy = verdict == INFERPOOL_PRIVATE_BUSY;
    request->stage = verdict;
}

static void start(Request *request, Scene *scene, uint64_t now) {
    bool is_first = !gate.running.first;
    for (Request *each = gate.running.first; each; each = each->next)
        each->had_company = true;
    request->had_company = !is_first;
    Refusals so_far = crowding_refusals();
    request->refusals = so_far.all;
    request->busy_refusals = so_far.busy;
    gauge_start(request, is_first);
    crowding_note_start(is_first && !is_overdrawn());
    stop_waiting(request, now);
    list_insert_after(&gate.running, gate.running.last, request);
    gate.admissions++;
    post(scene, now);
    request->stage = INFERPOOL_PRIVATE_RUNNING;
}

static bool claim_stands(const Request *request, Scene *scene, uint64_t now) {
    if (scene->room.group == NO_CEILING)
        return true;
    const Crowd *own = &scene->own;
    Claim claim = request->claim;
    board_post_claim(own->running + 1, own->promised + claim.bytes,
                     claim.company > own->company ? claim.company : own->company);
    read_others(scene, now);
    if (turn_fits(scene, claim))
        return true;
    post(scene, now);
    gate.has_news = true;
    return false;
}

static bool has_turn(const Request *request, const Scene *scene, size_t *passing_bound) {
    if (!turn_fits(scene, request->claim))
        return false;
    if (request->claim.ticket == turn_head(scene).ticket)
        return true;
    /* One that keeps others out of its process could delay the head in more ways than by size. */
    if (request->claim.company != COMPANY_ANY)
        return false;
    if (*passing_bound == SIZE_MAX)
        *passing_bound = turn_passing_bound(scene);
    return request->claim.bytes < *passing_bound;
}

static bool is_out_of_time(const Request *request, uint64_t now) {
    return request->waited_ns + excess_over(now, request->queued_ns) >= wait_ns;
}

/* With nobody under way it could try, but would be refused for what the last one has left. */
static bool awaits_results(const Request *request, const Scene *scene, uint64_t now) {
    size_t need = request->claim.bytes, room = least_room(scene);
    if (scene->own.running || need <= room || need - room > gauge_leftovers())
        return false;
    if (request->order.blocks && request->thread == gate.ended_on)
        return false;
    return excess_over(now, gate.ended_ns) < RESULTS_PATIENCE && !is_out_of_time(request, now);
}

static Request *running_on(pid_t thread) {
    Request *each = gate.running.first;
    while (each && each->thread != thread)
        each = each->next;
    return each;
}

/* A program that never asked for turns must not fail for a long call while most room is free. */
static bool waited_needlessly(const Request *request, const Scene *scene, uint64_t now) {
    if (!request->order.automatic || !is_out_of_time(request, now) || is_overdrawn())
        return false;
    size_t taken = larger(excess_over(gauge_live(), gauge_standing()), scene->own.promised);
    return scene_is_all_automatic(scene) &&
           taken + scene->others.promised + request->claim.bytes <= least_room(scene) / 2;
}

/* Whether waiting would be of no use, or could never end. */
static bool is_excused(const Request *request, const Scene *scene, uint64_t now) {
    if (!admission_is_on() || (request->order.blocks && running_on(request->thread)))
        return true;
    if (gate.forked_in && board_others_run(gate.forked_in))
        return true;
    if (!request->has_waited || !(request->order.automatic || request->awaited))
        return false;
    if (waited_needlessly(request, scene, now))
        return true;
    if (!scene->own.running && is_overdrawn())
        return excess_over(now, request->queued_ns) > smaller(OVERDRAFT_PATIENCE, wait_ns / 2);
    if (!scene->own.running && !scene->others.running)
        return false;
    stall_watch(&gate.stall, scene, gauge_live(), now);
    return stall_lets_in(&gate.stall, scene, request->awaited && request->order.automatic, wait_ns);
}

/* A program may retry a module after making it need less, as by tiling. Nobody is held up. */
static bool may_try_again(const Request *request, const Scene *scene) {
    return request->order.automatic && !request->order.rerun && gate.waiting.count == 1 &&
           !scene->own.running && !scene->others.running && !scene->others.has_head;
}

/* Returns whether it has left the queue. */
static bool decide(Request *request, Scene *scene, size_t *passing_bound, uint64_t now) {
    if (request->known_excess > least_room(scene) && !may_try_again(request, scene)) {
        if (request->order.contents == INFERPOOL_PRIVATE_CONTENTS_UNREAD)
            return false;
        turn_away(request, INFERPOOL_PRIVATE_TOO_LARGE, grounds_in(scene, request->known_excess),
                  now);
    } else if ((!is_overdrawn() && has_turn(request, scene, passing_bound) &&
                !awaits_results(request, scene, now) && claim_stands(request, scene, now)) ||
               is_excused(request, scene, now)) {
        start(request, scene, now);
        return true;
    } else if (is_out_of_time(request, now)) {
        turn_away(request, INFERPOOL_PRIVATE_BUSY, grounds_in(scene, request->claim.bytes), now);
    } else {
        return false;
    }
    post(scene, now);
    return true;
}

static void move_queue(uint64_t now) {
    for (Request *each = gate.waiting.first; each; each = each->next)
        if (each->revision != needs_revision())
            size_up(each, now);
    Scene scene;
    survey(&scene, now);
    size_t passing_bound = SIZE_MAX;
    for (Request *each = gate.waiting.first, *next; each; each = next) {
        next = each->next;
        if (decide(each, &scene, &passing_bound, now))
            passing_bound = SIZE_MAX;
    }
}

static void enqueue(Request *request, uint64_t now) {
    Request *previous = gate.waiting.last;
    while (request->is_rerun && previous && previous->claim.ticket > request->claim.ticket)
        previous = previous->previous;
    list_insert_after(&gate.waiting, previous, request);
    request->queued_ns = now;
    request->stage = INFERPOOL_PRIVATE_WAITING;
    size_up(request, now);
}

static uint64_t lock_gate(void) {
    mutex_lock(&lock, LOCK_ADMISSION);
    return os_now_ns();
}

static void unlock_gate(void) {
    bool wakes = gate.has_news;
    gate.has_news = false;
    Beacon *beacon = budget ? budget->beacon : NULL;
    if (beacon) {
        show(&beacon->running, gate.running.count);
        show(&beacon->waiting, gate.waiting.count);
    }
    mutex_unlock(&lock, LOCK_ADMISSION);
    if (wakes)
        ledger_announce_change();
}

/* After something here has made way. */
static void make_way(uint64_t now) {
    if (gate.waiting.first) {
        move_queue(now);
    } else {
        Scene scene;
        post(&scene, now);
        gauge_update_standing(&scene.own);
    }
    gate.has_news |= board_neighbours().waiting;
}

void admission_enter(Request *request) {
    uint64_t now = lock_gate();
    request->thread = request->worker = own_thread();
    request->claim.ticket = ledger_take_ticket();
    enqueue(request, now);
    move_queue(now);
    if (request->stage == INFERPOOL_PRIVATE_WAITING) {
        request->has_waited = true;
        size_up(request, now);
    } else {
        /* They may have seen it at the head, in the moment that it stood there. */
        gate.has_news |= board_neighbours().waiting;
    }
    unlock_gate();
}

void admission_take_up(Request *request) {
    lock_gate();
    if (request->stage == INFERPOOL_PRIVATE_RUNNING && !request->had_company)
        gauge_start_afresh(request);
    unlock_gate();
}

uint32_t admission_review(void) {
    uint64_t now = lock_gate();
    uint32_t changes = ledger_changes();
    /* A change wakes every waiting thread, and one look will do for all. */
    if (gate.waiting.first &&
        (changes != gate.changes_reviewed || now - gate.reviewed_ns >= REVIEW_GAP)) {
        gate.changes_reviewed = changes;
        gate.reviewed_ns = now;
        if (now - gate.inspected_ns >= INSPECTION_GAP) {
            gate.inspected_ns = now;
            board_inspect_others();
            budget_lock(budget);
            budget_confirm_excess(budget);
            budget_unlock(budget);
        }
        move_queue(now);
    }
    unlock_gate();
    return changes;
}

/* Leaving. */

static void stop_running(Request *request) {
    gauge_stop(request);
    crowding_note_end();
    list_remove(&gate.running, request);
    stall_note_progress(&gate.stall);
}

/* A guess: an automatic request's size counts elements, which are mostly floats. */
static size_t inputs_of_the_waiting(void) {
    double bytes = 0;
    for (const Request *each = gate.waiting.first; each; each = each->next)
        bytes += each->order.automatic ? each->order.shape.size * sizeof(float) : 0;
    return bytes < (double)gauge_standing() ? (size_t)bytes : gauge_standing();
}

/* Requests hold inputs before they start and results after they end, so one that runs alone in a
 * crowd may lack room that it would otherwise have. */
static bool may_fit_later(const Request *request, size_t needed, size_t room) {
    bool has_fitted =
        request->estimate.certainty >= NEED_INFERRED && needed <= request->claim.bytes;
    if (has_fitted && (request->has_waited || gate.waiting.first))
        return true;
    size_t inputs = inputs_of_the_waiting();
    return inputs > room / 8 && excess_over(needed, room) <= inputs;
}

static Stage judge_refusal(Request *request, uint64_t now) {
    Scene scene;
    survey(&scene, now);
    request->grounds = grounds_in(&scene, request->claim.bytes);
    Grounds *grounds = &request->grounds;
    grounds->had_started = true;
    grounds->running_here--;
    grounds->promised -= request->claim.bytes;
    grounds->busy = crowding_refusals().busy != request->busy_refusals;
    if (grounds->busy) {
        for (const Request *each = gate.running.first; each; each = each->next)
            needs_note_crowding(&each->order);
        if (!request->order.rerun)
            needs_note_suspect(&request->order);
        return INFERPOOL_PRIVATE_BUSY;
    }
    grounds->needed = 0;
    if (request->had_company)
        return INFERPOOL_PRIVATE_TOO_LARGE;
    /* What is live even now was not its own doing. */
    size_t not_its_own = larger(request->live_at_start, gauge_live());
    size_t needed = excess_over(crowding_refusals().reach, not_its_own);
    if (may_fit_later(request, needed, grounds->room)) {
        grounds->busy = true;
        grounds->needed = larger(needed, request->claim.bytes);
        return INFERPOOL_PRIVATE_BUSY;
    }
    /* Rounding and gaps count against the limit too. */
    if (needed <= grounds->room && grounds->room - needed < grounds->room / 16)
        needed = grounds->room + 1;
    grounds->needed = needed;
    needs_note_excess(&request->order, needed, now);
    return INFERPOOL_PRIVATE_TOO_LARGE;
}

static Stage conclude(Request *request, RequestEnding ending, uint64_t now) {
    if (ending == INFERPOOL_PRIVATE_SERVED && !request->parts) {
        gate.ended_ns = now;
        gate.ended_on = request->thread;
        gauge_learn(request);
        needs_note_served(&request->order);
    }
    /* The refusal may be another pool's, or another process's. */
    if (ending != INFERPOOL_PRIVATE_REFUSED || crowding_refusals().all == request->refusals)
        return INFERPOOL_PRIVATE_OVER;
    Stage verdict = judge_refusal(request, now);
    if (verdict == INFERPOOL_PRIVATE_BUSY && request->order.rerun && !request->is_rerun &&
        !request->parts)
        return INFERPOOL_PRIVATE_WAITING;
    ++*(verdict == INFERPOOL_PRIVATE_BUSY ? &totals.busy : &totals.too_large);
    return verdict;
}

static void withdraw(Request *request, uint64_t now) {
    Stage stage = request->stage;
    if (stage != INFERPOOL_PRIVATE_WAITING && stage != INFERPOOL_PRIVATE_RUNNING)
        return;
    stage == INFERPOOL_PRIVATE_WAITING ? stop_waiting(request, now) : stop_running(request);
    request->stage = INFERPOOL_PRIVATE_OVER;
    make_way(now);
}

Stage admission_leave(Request *request, RequestEnding ending) {
    uint64_t now = lock_gate();
    Stage verdict = INFERPOOL_PRIVATE_OVER;
    if (request->stage == INFERPOOL_PRIVATE_RUNNING && !request->is_leaving)
        verdict = conclude(request, ending, now);
    request->is_leaving = verdict != INFERPOOL_PRIVATE_WAITING;
    if (verdict == INFERPOOL_PRIVATE_WAITING) {
        stop_running(request);
        totals.reruns++;
        request->is_rerun = request->has_waited = true;
        enqueue(request, now);
        make_way(now);
    } else if (!request->parts) {
        withdraw(request, now);
    }
    unlock_gate();
    return verdict;
}

void admission_forget(Request *request) {
    Stage stage = request->stage;
    if (stage == INFERPOOL_PRIVATE_WAITING || stage == INFERPOOL_PRIVATE_RUNNING) {
        withdraw(request, lock_gate());
        unlock_gate();
    }
}

bool admission_begin_part(Request *request) {
    lock_gate();
    bool joined = request->stage == INFERPOOL_PRIVATE_RUNNING && !request->is_leaving;
    if (joined) {
        request->parts++;
        request->worker = own_thread();
        joined_ticket = request->claim.ticket;
    }
    unlock_gate();
    return joined;
}

void admission_end_part(Request *request) {
    uint64_t now = lock_gate();
    request->parts = excess_over(request->parts, 1);
    if (!request->parts) {
        request->worker = request->thread;
        if (request->is_leaving)
            withdraw(request, now);
    }
    unlock_gate();
}

void admission_set_contents(Request *request, uint64_t contents) {
    uint64_t now = lock_gate();
    request->order.contents = contents;
    if (request->stage == INFERPOOL_PRIVATE_WAITING && request->known_excess) {
        size_up(request, now);
        make_way(now);
    }
    unlock_gate();
}

void admission_set_awaited(Request *request, bool awaited) {
    lock_gate();
    request->awaited = awaited;
    unlock_gate();
}

bool admission_thread_is_inside(void) {
    lock_gate();
    bool inside = running_on(own_thread());
    unlock_gate();
    return inside;
}

/* The rest of the pool. */

void admission_init(Meter of_pool) {
    gauge_init(of_pool);
    crowding_init(of_pool.budget);
    budget = of_pool.budget;
}

void admission_set_wait(uint64_t longest_ns) {
    wait_ns = longest_ns;
}

bool admission_is_on(void) {
    const Budget *own = budget;
    return own && own->limited && wait_ns;
}

void admission_add_stats(const Budget *of_pool, inferpool_stats *stats) {
    if (of_pool != budget)
        return;
    stats->refusals += totals.at_the_door;
    stats->requests_running = gate.running.count;
    stats->requests_waiting = gate.waiting.count;
    stats->waited_ns = totals.waited_ns;
    stats->reruns = totals.reruns;
    stats->busy_refusals = totals.busy;
    stats->too_large_refusals = totals.too_large;
}

void admission_before_fork(void) {
    mutex_lock(&lock, LOCK_ADMISSION);
}

/* They are the parent's. One that waited is let go, in case the child runs on its event loop. */
static void disown_requests(void) {
    for (const Request *each = gate.running.first; each; each = each->next)
        if (each->claim.ticket == joined_ticket ||
            (each->thread == thread_id && each->order.blocks))
            gate.forked_in = each->claim.ticket;
    thread_id = 0;
    while (gate.running.first || gate.waiting.first) {
        Request *request = gate.running.first ? gate.running.first : gate.waiting.first;
        request == gate.running.first ? stop_running(request) : list_remove(&gate.waiting, request);
        request->stage = INFERPOOL_PRIVATE_OVER;
    }
    budget_set_standing(budget, ALL_THAT_IS_LIVE);
}

void admission_after_fork(bool in_child) {
    if (in_child && budget)
        disown_requests();
    mutex_unlock(&lock, LOCK_ADMISSION);
}
