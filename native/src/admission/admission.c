#include "admission/admission.h"

#include "admission/crowding.h"
#include "admission/entry.h"
#include "admission/gate.h"
#include "admission/judgement.h"
#include "base/os.h"
#include "ledger/ledger.h"

#include <sys/syscall.h>
#include <unistd.h>

#define REVIEW_GAP (2 * MILLISECOND)
#define INSPECTION_GAP (50 * MILLISECOND)

static _Thread_local pid_t thread_id;
static _Thread_local uint64_t joined_ticket; /* of the request that it last did a part of */

static pid_t own_thread(void) {
    if (!thread_id)
        thread_id = (pid_t)syscall(SYS_gettid);
    return thread_id;
}

void admission_enter(Request *request) {
    uint64_t now = gate_lock();
    request->thread = request->worker = own_thread();
    request->claim.ticket = ledger_take_ticket();
    entry_enqueue(request, now);
    entry_move_queue(now);
    if (request->stage == INFERPOOL_PRIVATE_WAITING) {
        request->has_waited = true;
        entry_size_up(request, now);
    } else {
        /* They may have seen it at the head, in the moment that it stood there. */
        gate.has_news |= board_neighbours().waiting;
    }
    gate_unlock();
}

void admission_take_up(Request *request) {
    gate_lock();
    if (request->stage == INFERPOOL_PRIVATE_RUNNING && !request->had_company)
        gauge_start_afresh(request);
    gate_unlock();
}

uint32_t admission_review(void) {
    uint64_t now = gate_lock();
    uint32_t changes = ledger_changes();
    /* A change wakes every waiting thread, and one look will do for all. */
    if (gate.waiting.first &&
        (changes != gate.changes_reviewed || now - gate.reviewed_ns >= REVIEW_GAP)) {
        gate.changes_reviewed = changes;
        gate.reviewed_ns = now;
        if (now - gate.inspected_ns >= INSPECTION_GAP) {
            gate.inspected_ns = now;
            board_inspect_others();
            budget_lock(gate.budget);
            budget_confirm_excess(gate.budget);
            budget_unlock(gate.budget);
        }
        entry_move_queue(now);
    }
    gate_unlock();
    return changes;
}

static void stop_running(Request *request) {
    gauge_stop(request);
    crowding_note_end();
    list_remove(&gate.running, request);
    stall_note_progress(&gate.stall);
}

static void withdraw(Request *request, uint64_t now) {
    Stage stage = request->stage;
    if (stage != INFERPOOL_PRIVATE_WAITING && stage != INFERPOOL_PRIVATE_RUNNING)
        return;
    stage == INFERPOOL_PRIVATE_WAITING ? entry_stop_waiting(request, now) : stop_running(request);
    request->stage = INFERPOOL_PRIVATE_OVER;
    entry_make_way(now);
}

Stage admission_leave(Request *request, RequestEnding ending) {
    uint64_t now = gate_lock();
    Stage verdict = INFERPOOL_PRIVATE_OVER;
    if (request->stage == INFERPOOL_PRIVATE_RUNNING && !request->is_leaving)
        verdict = judgement_conclude(request, ending, now);
    request->is_leaving = verdict != INFERPOOL_PRIVATE_WAITING;
    if (verdict == INFERPOOL_PRIVATE_WAITING) {
        stop_running(request);
        gate.totals.reruns++;
        request->is_rerun = request->has_waited = true;
        entry_enqueue(request, now);
        entry_make_way(now);
    } else if (!request->parts) {
        withdraw(request, now);
    }
    gate_unlock();
    return verdict;
}

void admission_forget(Request *request) {
    Stage stage = request->stage;
    if (stage == INFERPOOL_PRIVATE_WAITING || stage == INFERPOOL_PRIVATE_RUNNING) {
        withdraw(request, gate_lock());
        gate_unlock();
    }
}

bool admission_begin_part(Request *request) {
    gate_lock();
    bool joined = request->stage == INFERPOOL_PRIVATE_RUNNING && !request->is_leaving;
    if (joined) {
        request->parts++;
        request->worker = own_thread();
        joined_ticket = request->claim.ticket;
    }
    gate_unlock();
    return joined;
}

void admission_end_part(Request *request) {
    uint64_t now = gate_lock();
    request->parts = excess_over(request->parts, 1);
    if (!request->parts) {
        request->worker = request->thread;
        if (request->is_leaving)
            withdraw(request, now);
    }
    gate_unlock();
}

void admission_set_contents(Request *request, uint64_t contents) {
    uint64_t now = gate_lock();
    request->order.contents = contents;
    if (request->stage == INFERPOOL_PRIVATE_WAITING && request->known_excess) {
        entry_size_up(request, now);
        entry_make_way(now);
    }
    gate_unlock();
}

void admission_set_awaited(Request *request, bool awaited) {
    gate_lock();
    request->awaited = awaited;
    gate_unlock();
}

bool admission_thread_is_inside(void) {
    gate_lock();
    bool inside = gate_running_on(own_thread());
    gate_unlock();
    return inside;
}

void admission_init(Meter of_pool) {
    gauge_init(of_pool);
    crowding_init(of_pool.budget);
    gate.budget = of_pool.budget;
}

void admission_set_wait(uint64_t longest_ns) {
    gate.wait_ns = longest_ns;
}

bool admission_is_on(void) {
    return gate_is_in_use();
}

void admission_add_stats(const Budget *of_pool, inferpool_stats *stats) {
    if (of_pool != gate.budget)
        return;
    stats->refusals += gate.totals.at_the_door;
    stats->requests_running = gate.running.count;
    stats->requests_waiting = gate.waiting.count;
    stats->waited_ns = gate.totals.waited_ns;
    stats->reruns = gate.totals.reruns;
    stats->busy_refusals = gate.totals.busy;
    stats->too_large_refusals = gate.totals.too_large;
}

void admission_before_fork(void) {
    mutex_lock(&gate.lock, LOCK_ADMISSION);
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
    budget_set_baseline(gate.budget, ALL_THAT_IS_LIVE);
}

void admission_after_fork(bool in_child) {
    if (in_child && gate.budget)
        disown_requests();
    mutex_unlock(&gate.lock, LOCK_ADMISSION);
}
