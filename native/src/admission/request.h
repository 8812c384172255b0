/* A request, and the lists that it stands on. The caller holds admission's lock. */
#ifndef ADMISSION_REQUEST_H
#define ADMISSION_REQUEST_H

#include "admission/needs.h"
#include "admission/turns.h"

typedef inferpool_request Request;
typedef inferpool_private_stage Stage;
typedef inferpool_private_ending RequestEnding;

/* The figures behind a refusal. */
typedef struct Grounds {
    bool busy, had_started, overdrawn;
    size_t needed; /* 0 if unknown */
    size_t room, baseline, baseline_elsewhere;
    size_t running_here, running_elsewhere, promised;
} Grounds;

struct inferpool_request {
    Order order;
    _Atomic Stage stage;
    /* These two stand still once it has stopped waiting. */
    uint64_t waited_ns;
    Grounds grounds;

    /* Admission's own. */
    Request *previous, *next;
    Claim claim;
    Estimate estimate;
    uint64_t revision, queued_ns, refusals, busy_refusals;
    size_t known_excess, live_at_start, floor, parts;
    pid_t thread, worker;
    bool awaited, has_waited, is_rerun, is_measured, had_company, is_leaving;
};

typedef struct RequestList {
    Request *first, *last;
    atomic_size_t count;
} RequestList;

static inline void list_insert_after(RequestList *list, Request *previous, Request *request) {
    request->previous = previous;
    request->next = previous ? previous->next : list->first;
    *(previous ? &previous->next : &list->first) = request;
    *(request->next ? &request->next->previous : &list->last) = request;
    bump(&list->count, 1);
}

static inline void list_remove(RequestList *list, Request *request) {
    *(request->previous ? &request->previous->next : &list->first) = request->next;
    *(request->next ? &request->next->previous : &list->last) = request->previous;
    bump(&list->count, (size_t)-1);
}

#endif
