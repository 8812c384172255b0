/* Requests, step by step, for the package's hooks. Not installed, not stable. */
#ifndef INFERPOOL_REQUESTS_H
#define INFERPOOL_REQUESTS_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define INFERPOOL_PRIVATE_AXES 12

/* How large a request is. One that is no larger in any respect is taken to need no more. */
typedef struct inferpool_private_shape {
    double size; /* 0 if it was not given */
    uint32_t axes[INFERPOOL_PRIVATE_AXES];
} inferpool_private_shape;

/* Other values are a digest of whatever else may decide what a request needs. */
#define INFERPOOL_PRIVATE_CONTENTS_UNREAD 0
#define INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE 1
#define INFERPOOL_PRIVATE_CONTENTS_IRRELEVANT 2

typedef struct inferpool_private_order {
    char name[64];
    uint64_t kind; /* requests of one kind share what is learned */
    inferpool_private_shape shape;
    uint64_t contents;
    bool automatic; /* a hook made it, in a program that knows nothing of requests */
    bool rerun;     /* it is run again after a refusal as busy */
    bool blocks;    /* its thread does nothing else while it waits */
} inferpool_private_order;

typedef enum inferpool_private_stage {
    INFERPOOL_PRIVATE_WAITING,
    INFERPOOL_PRIVATE_RUNNING,
    INFERPOOL_PRIVATE_OVER,
    INFERPOOL_PRIVATE_BUSY,
    INFERPOOL_PRIVATE_TOO_LARGE
} inferpool_private_stage;

typedef enum inferpool_private_ending {
    INFERPOOL_PRIVATE_SERVED,
    INFERPOOL_PRIVATE_REFUSED,
    INFERPOOL_PRIVATE_DROPPED /* it failed in another way, or was cancelled */
} inferpool_private_ending;

/* Whether the default pool exists and has requests take turns. */
bool inferpool_private_takes_turns(void);
/* Whether this thread has a request under way. */
bool inferpool_private_thread_has_request(void);

/* Joins the queue, and never waits. NULL if there is no memory. */
inferpool_request *inferpool_private_request_open(const inferpool_private_order *order);
/* Gives up whatever place it has, and frees it. */
void inferpool_private_request_close(inferpool_request *request);
inferpool_private_stage inferpool_private_request_stage(const inferpool_request *request);
/* Reports the end of the wait, which the request's own thread must see before it starts work. */
inferpool_private_stage inferpool_private_request_take_up(inferpool_request *request);
/* Returns BUSY or TOO_LARGE if the pool refused it, and WAITING if it is to be run again. */
inferpool_private_stage inferpool_private_request_leave(inferpool_request *request,
                                                        inferpool_private_ending ending);
/* For a stage of BUSY or TOO_LARGE: puts the reason into inferpool_last_error. */
void inferpool_private_request_explain(const inferpool_request *request);
void inferpool_private_request_set_contents(inferpool_request *request, uint64_t contents);
/* Says that a request under way seems to be waiting for this one. */
void inferpool_private_request_set_awaited(inferpool_request *request, bool awaited);

/* Work inside a running request, which keeps its place until all such parts have ended. */
bool inferpool_private_request_begin_part(inferpool_request *request);
void inferpool_private_request_end_part(inferpool_request *request);

/* Moves the queue on, and returns the count of changes from before that. Someone must call it
 * after each inferpool_private_await_turns for as long as a request waits. */
uint32_t inferpool_private_review_turns(void);
/* Sleeps until the count differs, or for some milliseconds. */
void inferpool_private_await_turns(uint32_t seen);
/* Does those two in turn, until the request has stopped waiting or some milliseconds have passed.
 */
void inferpool_private_request_wait(const inferpool_request *request);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
