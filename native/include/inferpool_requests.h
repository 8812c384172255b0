/* Requests, for the package's hooks. Not installed, not stable. */
#ifndef INFERPOOL_REQUESTS_H
#define INFERPOOL_REQUESTS_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define INFERPOOL_PRIVATE_AXES 12
/* An outcome: INFERPOOL_ERROR_LIMIT, where the refusal is known not to have said busy. */
#define INFERPOOL_PRIVATE_TOO_LARGE (-1U)

/* How large a request is. One that is no larger in any respect is taken to need no more. */
typedef struct inferpool_private_shape {
    double size; /* 0 if it was not given */
    uint32_t axes[INFERPOOL_PRIVATE_AXES];
} inferpool_private_shape;

typedef struct inferpool_private_request_spec {
    char name[64];
    uint64_t kind; /* requests of one kind share what is learned */
    inferpool_private_shape shape;
    size_t input_bytes;
    size_t expected_bytes; /* the caller's estimate, which takes the place of a guess; or 0 */
    bool automatic;        /* a hook made it, in a program that knows nothing of requests */
    bool rerun;            /* it is run again after a refusal as busy */
    bool on_thread;        /* false for a coroutine, which shares its thread with others */
    bool has_fallback;     /* its caller may have another way, so a refusal is not counted */
    bool splits_first;     /* its caller may split it, so it does not spill or wait for results */
    /* May be NULL. Polled on the thread that waits, and ends the wait by returning true. */
    bool (*is_cancelled)(void *context, bool in_allocation);
    void *context;
} inferpool_private_request_spec;

/* Whether the default pool exists and makes requests wait. */
bool inferpool_private_admission_is_on(void);
/* Whether a request waits, here or in the group. */
bool inferpool_private_any_request_waits(void);
/* The request that this thread is working for, or NULL. */
inferpool_request *inferpool_private_request_of_thread(void);

typedef struct inferpool_private_estimate {
    size_t bytes;  /* 0 if nothing is known */
    size_t least;  /* what a request no larger than this one has needed */
    size_t room;   /* what the limit leaves to requests, or SIZE_MAX */
    bool is_guess; /* scaled up from much smaller requests */
} inferpool_private_estimate;

/* The default pool must exist. */
inferpool_private_estimate
inferpool_private_request_estimate(const inferpool_private_request_spec *spec);
/* Whether any request waits, or others claim more than the small requests' part of the room. */
bool inferpool_private_room_is_contested(void);

/* Joins the queue, and never waits. If `outer` is still running, the new request is a part of it
 * instead, and keeps it running. Returns NULL if there is no memory. */
inferpool_request *inferpool_private_request_open(const inferpool_private_request_spec *spec,
                                                  inferpool_request *outer);
/* Waits, calls `work`, and reruns it where that may help. `work` returns INFERPOOL_ERROR_LIMIT for
 * a refusal. It is also called after a cancelled wait, and is then to report the cancellation. */
inferpool_status inferpool_private_request_run(inferpool_request *request,
                                               inferpool_status (*work)(void *context),
                                               void *context);
/* Whether the request has failed as busy or too large. If so, inferpool_last_error says why. */
inferpool_status inferpool_private_request_verdict(const inferpool_request *request);
/* For a caller with a fallback that has failed too. Inside `outer`, that request counts it. */
void inferpool_private_count_failed_request(const inferpool_request *outer, bool busy);
/* Gives up whatever it still has, and frees it. */
void inferpool_private_request_close(inferpool_request *request);

/* The steps of inferpool_private_request_run, for work that is not one call. */

bool inferpool_private_request_is_part(const inferpool_request *request);
bool inferpool_private_request_is_waiting(const inferpool_request *request);
/* Waits if need be. Returns INFERPOOL_OK or INFERPOOL_ERROR_BUSY. */
inferpool_status inferpool_private_request_start(inferpool_request *request);
/* Returns whether it has joined the queue again, for a rerun. */
bool inferpool_private_request_finish(inferpool_request *request, inferpool_status outcome);
/* Its thread has gone on to other work, while it is suspended. It keeps its room. */
void inferpool_private_request_detach(inferpool_request *request);
/* For a thread that waits in place of coroutines: moves the queue on, after a sleep of up to some
 * milliseconds unless the queue has changed since `seen` was returned. */
uint32_t inferpool_private_poll_requests(uint32_t seen);

/* Called around each sleep, so that Python's other threads can run meanwhile. */
void inferpool_private_set_sleep_hooks(void *(*before)(void), void (*after)(void *state));

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
