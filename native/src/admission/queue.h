/* The requests of this process. Whichever thread comes by applies the decisions for all of them,
 * so a waiting request needs no thread. */
#ifndef ADMISSION_QUEUE_H
#define ADMISSION_QUEUE_H

#include "admission/admission.h"
#include "admission/baseline.h"
#include "admission/needs.h"
#include "admission/policy.h"

typedef inferpool_request Request;

/* More than any limit, and far from overflowing. */
#define ALL_THE_ROOM ((size_t)1 << 50)

/* Threads that allocate use this without the lock. */
typedef struct Meter {
    atomic_size_t used, peak;
    atomic_size_t allowed;   /* `used` may rise to this without asking */
    atomic_size_t published; /* `used`, as the queue last saw it */
    atomic_size_t most;      /* once it has spilled, what it may keep in memory; else 0 */
    _Atomic uint64_t due_ns; /* after which an allocation tells the queue that it is active */
} Meter;

/* Never below 0: a thread may free what was there before its request began. */
static inline void meter_lower(Meter *meter, size_t bytes) {
    size_t used = peek(&meter->used);
    while (bytes && !atomic_compare_exchange_weak(&meter->used, &used, excess_over(used, bytes))) {
    }
}

/* The room at one moment, as one request saw it. Figures are bytes. */
typedef struct RoomDetails {
    size_t room, baseline;
    size_t own_inputs;       /* which count as baseline to it, and so are no part of `room` */
    size_t held;             /* by other inputs, and by results */
    size_t others;           /* requests that have started, in the whole group */
    size_t others_elsewhere; /* the part of those that other processes have */
    size_t used, claimed;    /* by them all */
} RoomDetails;

typedef enum Cause { CAUSE_NONE, CAUSE_TIMEOUT, CAUSE_CROWDED, CAUSE_TOO_LARGE } Cause;

typedef struct Refusal {
    Cause cause;
    size_t needed; /* 0 if unknown */
    RoomDetails details;
} Refusal;

/* A block that was refused on a thread outside requests. */
typedef struct OutsideRefusal {
    Refusal refusal;
    size_t serial; /* its place among all such */
    size_t in_use; /* by this process's requests at that moment */
} OutsideRefusal;

/* A thread's tie to the request that it works for. */
typedef struct Binding {
    Request *request;
    uint64_t serial; /* the tie has ended once the request's `binding` differs */
} Binding;

/* A request's state under the queue's lock. */
typedef struct Entry {
    RequestSpec spec;
    Claim claim;
    Estimate estimate;
    Refusal refusal;  /* the latest, in this run */
    Refusal verdict;  /* that it has failed with */
    Binding replaced; /* by its own */
    Request *previous, *next;
    uint64_t thread;                            /* 0 once that has gone on to other work */
    uint64_t sleeper;                           /* the thread that sleeps while it waits, or 0 */
    size_t outside_refusals, outside_allocated; /* the queue's counts when this run began */
    size_t outside_peak; /* the most that threads outside requests can have used for it */
    size_t members;      /* itself until it finishes, its parts, and its blocked threads */
    size_t reruns;
    size_t need_at_spill; /* the most that it would have used with a block that was spilled */
    uint64_t revision;    /* of the needs, at the estimate */
    uint64_t horizon;     /* claims with lower tickets were there when this wait began */
    uint64_t ahead;       /* a checksum of those that still are */
    uint64_t started_ns, asked_ns, moved_ns, waited_ns, reported_wait_ns;
    bool is_queued;    /* on one of the queue's lists */
    bool had_company;  /* another request has run in this process meanwhile */
    bool has_given_up; /* on a wait, so its allocations do not wait again */
    bool is_served, is_detached, is_finished, is_closed;
} Entry;

/* Never given back to the system, since a thread may still point to one that has ended. */
struct inferpool_request {
    _Atomic uint64_t binding; /* tells such a thread whether it still works for it */
    _Atomic(Request *) root;  /* the request that it is a part of, or itself */
    atomic_bool is_waiting;
    Meter meter;
    Entry entry;
    uint64_t mark; /* in the profile, for the public calls */
};

typedef struct RequestList {
    Request *first, *last;
} RequestList;

typedef struct Queue {
    _Atomic(Budget *) budget;
    _Atomic uint64_t timeout_ns;
    atomic_size_t running_count, waiting_count;
    _Atomic uint64_t waited_ns, reruns, busy, too_large, timed_out_unstarted;
    /* What threads outside requests have allocated since no request ran. It is taken to be the work
     * of explicit requests, done by executors or by a runtime's own threads. */
    Meter outside;
    atomic_size_t outside_allocated; /* by them ever, whatever they have freed */
    atomic_size_t report_step;       /* a change of so many bytes is published at once */

    /* The rest is under the lock. */
    RequestList waiting, started; /* the first by ticket */
    Baseline baseline;
    uint64_t outside_idle_ns;
    bool outside_has_given_up; /* until the next request ends */
    size_t outside_refusals;
    OutsideRefusal outside_busy, outside_too_large; /* the latest of each */
    Request *unused;
} Queue;

extern Queue queue;

/* Returns the time. */
uint64_t queue_lock(void);
/* Wakes those that wait, if anything has changed for them. */
void queue_unlock(void);

/* Sleeps until the request no longer waits. Returns false if `spec` cancels that first. */
bool queue_await(Request *request, const RequestSpec *spec, bool in_allocation);

/* The rest need the lock. */

/* A blank request with one member, or NULL if there is no memory. */
Request *queue_new_request(void);
/* Adds a request that waits to start, or a thread outside requests that is blocked. */
void queue_add(Request *request, uint64_t now);
/* Makes a running request wait for a larger reservation. Call after queue_details. */
void queue_block(Request *request, size_t wanted, size_t least, uint64_t now);
/* Lets a blocked request run on with what it has. */
void queue_unblock(Request *request, uint64_t now);
void queue_remove(Request *request, uint64_t now);
/* Publishes the claims, and decides on all that wait. Call it after each of the above. */
void queue_review(uint64_t now);
/* Under the limit that leaves the request least. It may be NULL. */
RoomDetails queue_details(const Request *request, uint64_t now);
/* What this process's requests use, on their own threads and on others. */
size_t queue_bytes_in_use(void);
/* The most that threads outside requests can have used for a request that has started. */
size_t queue_outside_peak(const Request *request);
/* Unlike a pthread_t, this is not used again once the thread has ended. */
uint64_t queue_this_thread(void);
/* Whether the thread would hold up a request other than `request` by sleeping. */
bool queue_thread_is_shared(uint64_t thread, const Request *request);

#endif
