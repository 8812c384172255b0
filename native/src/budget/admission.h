/* The queue in which the default pool's requests wait until what they need is there.
 *
 * Whichever thread comes by lets in all whose turn it is, so a waiting request needs no thread. */
#ifndef BUDGET_ADMISSION_H
#define BUDGET_ADMISSION_H

#include "budget/needs.h"
#include "budget/turns.h"

typedef inferpool_private_stage Stage;
typedef inferpool_private_ending RequestEnding;

/* What admission asks of the pool, under its own lock. */
typedef struct Meter {
    inferpool_pool *pool;
    Budget *budget;
    size_t (*live)(const inferpool_pool *pool);
    void (*start_peak)(inferpool_pool *pool);
    size_t (*peak)(const inferpool_pool *pool); /* since the latest start */
    void (*stop_peak)(inferpool_pool *pool);
} Meter;

/* The figures behind a refusal. */
typedef struct Grounds {
    bool busy, had_started, overdrawn;
    size_t needed; /* 0 if unknown */
    size_t room, standing;
    size_t running_here, running_elsewhere, promised;
} Grounds;

struct inferpool_request {
    Order order;
    _Atomic Stage stage;
    /* These two stand still once it has stopped waiting. */
    uint64_t waited_ns;
    Grounds grounds;

    /* Admission's own. */
    inferpool_request *previous, *next;
    Claim claim;
    Estimate estimate;
    uint64_t revision, queued_ns, refusals, busy_refusals;
    size_t known_excess, live_at_start, floor, parts;
    pid_t thread, worker;
    bool awaited, has_waited, is_rerun, is_measured, had_company, is_leaving;
};

void admission_init(Meter meter);
void admission_set_wait(uint64_t wait_ns);
bool admission_is_on(void);

/* `request` is zeroed but for its order. */
void admission_enter(inferpool_request *request);
/* Its thread is about to start the work. */
void admission_take_up(inferpool_request *request);
Stage admission_leave(inferpool_request *request, RequestEnding ending);
/* Takes it off the lists, whatever its stage and its parts. */
void admission_forget(inferpool_request *request);
void admission_set_contents(inferpool_request *request, uint64_t contents);
void admission_set_awaited(inferpool_request *request, bool awaited);
bool admission_begin_part(inferpool_request *request);
void admission_end_part(inferpool_request *request);
bool admission_thread_is_inside(void);

/* Returns the ledger's count of changes from before it looked. */
uint32_t admission_review(void);

/* These two take no lock. */

/* For each block that any pool refuses. Returns whether it may fit once other requests end. */
bool admission_note_refusal(const Budget *budget, size_t live, size_t size);
void admission_add_stats(const Budget *budget, inferpool_stats *stats);

void admission_before_fork(void);
void admission_after_fork(bool in_child);

#endif
