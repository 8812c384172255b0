#include "admission/entry.h"

#include "admission/crowding.h"
#include "admission/gate.h"
#include "base/os.h"

/* An overdraft is often the caller's own array, which no waiting will free. */
#define OVERDRAFT_PATIENCE (250 * MILLISECOND)
/* Results are mostly freed at once, or kept for good. */
#define RESULTS_PATIENCE (500 * MILLISECOND)

void entry_size_up(Request *request, uint64_t now) {
    Estimate estimate = request->estimate = needs_estimate(&request->order);
    request->revision = needs_revision();
    request->known_excess = needs_known_excess(&request->order, now);
    request->claim.bytes = estimate.bytes;
    bool may_wait_for_its_estimate = request->has_waited && estimate.certainty == NEED_ROUGH;
    if (request->is_rerun || estimate.certainty == NEED_UNKNOWN)
        request->claim.company = COMPANY_NONE;
    else if (estimate.certainty == NEED_BOUNDED || may_wait_for_its_estimate)
        request->claim.company = COMPANY_ELSEWHERE;
    else
        request->claim.company = COMPANY_ANY;
}

void entry_stop_waiting(Request *request, uint64_t now) {
    list_remove(&gate.waiting, request);
    if (!request->has_waited)
        return;
    uint64_t waited = excess_over(now, request->queued_ns);
    request->waited_ns += waited;
    gate.totals.waited_ns += waited;
    gate.has_news = true;
}

static void turn_away(Request *request, Stage verdict, Grounds grounds, uint64_t now) {
    entry_stop_waiting(request, now);
    ++*(verdict == INFERPOOL_PRIVATE_BUSY ? &gate.totals.busy : &gate.totals.too_large);
    gate.totals.at_the_door++;
    if (gate.budget->stats_page)
        gate.budget->stats_page->refusals++;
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
    crowding_note_start(is_first && !gate_is_overdrawn());
    entry_stop_waiting(request, now);
    list_insert_after(&gate.running, gate.running.last, request);
    gate.admissions++;
    gate_post(scene, now);
    request->stage = INFERPOOL_PRIVATE_RUNNING;
}

static bool claim_stands(const Request *request, Scene *scene, uint64_t now) {
    if (scene->room.group == NO_CEILING)
        return true;
    const Crowd *own = &scene->own;
    Claim claim = request->claim;
    board_post_claim(own->running + 1, own->promised + claim.bytes,
                     claim.company > own->company ? claim.company : own->company);
    gate_read_others(scene, now);
    if (turn_fits(scene, claim))
        return true;
    gate_post(scene, now);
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
    return request->waited_ns + excess_over(now, request->queued_ns) >= gate.wait_ns;
}

/* With nobody under way it could try, but would be refused for what the last one has left. */
static bool awaits_results(const Request *request, const Scene *scene, uint64_t now) {
    size_t need = request->claim.bytes, room = scene_room(scene);
    if (scene->own.running || need <= room || need - room > gauge_leftovers())
        return false;
    if (request->order.blocks && request->thread == gate.ended_on)
        return false;
    return excess_over(now, gate.ended_ns) < RESULTS_PATIENCE && !is_out_of_time(request, now);
}

/* A program that never asked for turns must not fail for a long call while most room is free. */
static bool waited_needlessly(const Request *request, const Scene *scene, uint64_t now) {
    if (!request->order.automatic || !is_out_of_time(request, now) || gate_is_overdrawn())
        return false;
    size_t taken = larger(excess_over(gauge_live(), gauge_baseline()), scene->own.promised);
    return scene_is_all_automatic(scene) &&
           taken + scene->others.promised + request->claim.bytes <= scene_room(scene) / 2;
}

/* Whether waiting would be of no use, or could never end. */
static bool is_excused(const Request *request, const Scene *scene, uint64_t now) {
    if (!gate_is_in_use() || (request->order.blocks && gate_running_on(request->thread)))
        return true;
    if (gate.forked_in && board_others_run(gate.forked_in))
        return true;
    if (!request->has_waited || !(request->order.automatic || request->awaited))
        return false;
    if (waited_needlessly(request, scene, now))
        return true;
    if (!scene->own.running && gate_is_overdrawn())
        return excess_over(now, request->queued_ns) > smaller(OVERDRAFT_PATIENCE, gate.wait_ns / 2);
    if (!scene->own.running && !scene->others.running)
        return false;
    stall_watch(&gate.stall, scene, gauge_live(), now);
    return stall_lets_in(&gate.stall, scene, request->awaited && request->order.automatic,
                         gate.wait_ns);
}

/* A program may retry a module after making it need less, as by tiling. Nobody is held up. */
static bool may_try_again(const Request *request, const Scene *scene) {
    return request->order.automatic && !request->order.rerun && gate.waiting.count == 1 &&
           !scene->own.running && !scene->others.running && !scene->others.has_head;
}

/* Returns whether it has left the queue. */
static bool decide(Request *request, Scene *scene, size_t *passing_bound, uint64_t now) {
    if (request->known_excess > scene_room(scene) && !may_try_again(request, scene)) {
        if (request->order.contents == INFERPOOL_PRIVATE_CONTENTS_UNREAD)
            return false;
        turn_away(request, INFERPOOL_PRIVATE_TOO_LARGE, gate_grounds(scene, request->known_excess),
                  now);
    } else if ((!gate_is_overdrawn() && has_turn(request, scene, passing_bound) &&
                !awaits_results(request, scene, now) && claim_stands(request, scene, now)) ||
               is_excused(request, scene, now)) {
        start(request, scene, now);
        return true;
    } else if (is_out_of_time(request, now)) {
        turn_away(request, INFERPOOL_PRIVATE_BUSY, gate_grounds(scene, request->claim.bytes), now);
    } else {
        return false;
    }
    gate_post(scene, now);
    return true;
}

void entry_move_queue(uint64_t now) {
    for (Request *each = gate.waiting.first; each; each = each->next)
        if (each->revision != needs_revision())
            entry_size_up(each, now);
    Scene scene;
    gate_survey(&scene, now);
    size_t passing_bound = SIZE_MAX;
    for (Request *each = gate.waiting.first, *next; each; each = next) {
        next = each->next;
        if (decide(each, &scene, &passing_bound, now))
            passing_bound = SIZE_MAX;
    }
}

void entry_enqueue(Request *request, uint64_t now) {
    Request *previous = gate.waiting.last;
    while (request->is_rerun && previous && previous->claim.ticket > request->claim.ticket)
        previous = previous->previous;
    list_insert_after(&gate.waiting, previous, request);
    request->queued_ns = now;
    request->stage = INFERPOOL_PRIVATE_WAITING;
    entry_size_up(request, now);
}

void entry_make_way(uint64_t now) {
    if (gate.waiting.first) {
        entry_move_queue(now);
    } else {
        Scene scene;
        gate_post(&scene, now);
        gauge_update_baseline(&scene.own);
    }
    gate.has_news |= board_neighbours().waiting;
}
