/* Who may start, who may grow and who must give way. docs/requests.md has the rules in words.
 * Nothing here reads a clock or any other state. */
#ifndef ADMISSION_POLICY_H
#define ADMISSION_POLICY_H

#include "admission/claim.h"

/* How long memory that no request will free is waited for, such as another request's results. */
#define GRACE_NS SECOND
/* Those that wait ask again this often: time, a worker's death and freed memory wake nobody. */
#define POLL_NS (10 * MILLISECOND)
/* An eighth of the room is kept for small requests, which need half of that part at most. */
#define KEPT_SHARE 8

/* The requests under one limit. */
typedef struct QueueSnapshot {
    size_t room; /* the limit, less weights and whatever else stays */
    size_t held; /* the part of that which requests' inputs and results take */
    uint64_t timeout_ns;
    const Claim *claims; /* all that have started, and at least the oldest that waits */
    size_t count;
} QueueSnapshot;

typedef struct Waits {
    uint64_t total_ns;   /* all of the request's waiting */
    uint64_t stalled_ns; /* the part that counts towards the timeout */
    uint64_t present_ns; /* this wait alone */
} Waits;

typedef enum Action {
    ACTION_GRANT,
    ACTION_WAIT,
    ACTION_TIME_OUT,
    ACTION_GIVE_WAY /* waiting cannot end unless it frees what it has */
} Action;

typedef struct Decision {
    Action action;
    size_t reserved; /* for a grant */
    bool is_trusted; /* none of that is lent for TRUST_NS */
} Decision;

/* The claim once it waits inside an allocation. */
Claim policy_block(const QueueSnapshot *queue, Claim claim, size_t wanted, size_t least);

/* For a claim that waits or is blocked. A claim in the snapshot with its ticket is ignored. */
Decision policy_decide(const QueueSnapshot *queue, const Claim *self, Waits waits, uint64_t now);

#endif
