#include "admission/gate.h"

#include "admission/crowding.h"
#include "base/os.h"
#include "ledger/ledger.h"
#include "ledger/totals.h"

Gate gate = {.lock = PTHREAD_MUTEX_INITIALIZER};

uint64_t gate_lock(void) {
    mutex_lock(&gate.lock, LOCK_ADMISSION);
    return os_now_ns();
}

void gate_unlock(void) {
    bool wakes = gate.has_news;
    gate.has_news = false;
    StatsPage *stats_page = gate.budget ? gate.budget->stats_page : NULL;
    if (stats_page) {
        page_store(&stats_page->running, gate.running.count);
        page_store(&stats_page->waiting, gate.waiting.count);
    }
    mutex_unlock(&gate.lock, LOCK_ADMISSION);
    if (wakes)
        ledger_announce_change();
}

bool gate_is_in_use(void) {
    const Budget *own = gate.budget;
    return own && own->limited && gate.wait_ns;
}

bool gate_is_overdrawn(void) {
    return peek(&gate.budget->charged) > peek(&gate.budget->covered);
}

Request *gate_running_on(pid_t thread) {
    Request *each = gate.running.first;
    while (each && each->thread != thread)
        each = each->next;
    return each;
}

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

void gate_read_others(Scene *scene, uint64_t now) {
    if (scene->room.group == NO_CEILING)
        scene->others = (Crowd){0};
    else
        board_read_others(&scene->others, now);
}

void gate_post(Scene *scene, uint64_t now) {
    count_own(&scene->own);
    /* The other processes need not keep a place for a request that cannot take it. */
    bool has_head = scene->own.has_head;
    scene->own.has_head = has_head && !gate_is_overdrawn();
    board_post(&scene->own, gate.admissions, now);
    scene->own.has_head = has_head;
}

void gate_survey(Scene *scene, uint64_t now) {
    gate_post(scene, now);
    gauge_update_baseline(&scene->own);
    scene->room = budget_request_room(gate.budget);
    crowding_set_shared(scene->room.group != NO_CEILING);
    gate_read_others(scene, now);
}

Grounds gate_grounds(const Scene *scene, size_t needed) {
    size_t of_group = scene->room.group == NO_CEILING ? 0 : totals_read().baseline;
    return (Grounds){.overdrawn = gate_is_overdrawn(),
                     .needed = needed,
                     .room = scene_room(scene),
                     .baseline = gauge_baseline(),
                     .baseline_elsewhere = excess_over(of_group, gauge_baseline()),
                     .running_here = scene->own.running,
                     .running_elsewhere = crowding_neighbours().running,
                     .promised = scene->own.promised + scene->others.promised};
}
