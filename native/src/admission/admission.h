/* Admission: under a limit, the default pool's requests wait until the memory that they need is
 * free. This is what the pool calls. The folder's other files, lowest first:
 *
 *   claim     says how much of a reservation a request is expected to use
 *   policy    decides, from a snapshot of the claims and the time
 *   replay    puts recorded requests through the policy, for the profiler
 *   needs     remembers what requests have used, and estimates from that
 *   baseline  tells weights from requests' inputs and results
 *   group     shows the claims to the other processes
 *   queue     holds the requests, and applies the decisions
 *   meter     counts what each request allocates, and blocks one that outgrows its reservation
 *   request   takes a request from its arrival to its end
 *   verdict   says why one has failed */
#ifndef ADMISSION_ADMISSION_H
#define ADMISSION_ADMISSION_H

#include "budget/budget.h"

/* Ends a refusal that spilling would have avoided. */
#define SPILL_HINT "; INFERPOOL_SPILL=FOLDER would serve it from a disk"

void admission_configure(Budget *of_default_pool, uint64_t timeout_ns);
bool admission_is_on(void);
/* Takes no lock. */
void admission_add_stats(const Budget *budget, inferpool_stats *stats);
void admission_before_fork(void);
void admission_after_fork(bool in_child);

/* The budget whose allocations must be reported, or NULL while no request is about. */
extern _Atomic(const Budget *) metered_budget;

static inline bool meter_is_on(const Budget *budget) {
    return atomic_load_explicit(&metered_budget, memory_order_relaxed) == budget;
}

/* Counts a change of live bytes for the calling thread's request. It takes no lock. */
void meter_add(ptrdiff_t bytes);

/* Call the rest with no lock held. */

/* Like meter_add, and passes a large change on to those who wait. */
void meter_report(ptrdiff_t bytes);
/* Whether the thread's request can take so much more without asking. */
bool meter_covers(size_t bytes);
/* If it cannot, waits until it may. False if it is to be refused as busy. */
bool meter_reserve(size_t bytes);

/* One allocation's attempts at the limit. Start from {0}. */
typedef struct Attempts {
    size_t count;
    bool was_alone; /* nothing that could be waited for was live before the latest */
    bool is_busy;   /* the verdict, after the last */
} Attempts;

/* For a block that the limit has refused. Waits for other requests to free memory, if that may
 * help and `may_wait` is set. Returns whether to try again. */
bool meter_await_room(const Budget *budget, size_t bytes, bool may_wait, Attempts *attempts);
/* After that has failed: whether a refusal would have the thread's request split or run again,
 * either of which is faster than spilling. */
bool meter_will_split_or_rerun(const Budget *budget);
/* A request that spills is slow, so from then on it leaves small requests their part of the room.
 */
void meter_note_spill(const Budget *budget, size_t bytes);
/* Whether the thread's request has spilled, and so much more would take from that part. */
bool meter_prefers_disk(size_t bytes);

#endif
