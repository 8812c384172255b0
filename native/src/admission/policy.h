/* Who may start, who may grow and who must give way. docs/requests.md has the rules in words.
 * Nothing here reads a clock or any other state. */
#ifndef ADMISSION_POLICY_H
#define ADMISSION_POLICY_H

#include "admission/claim.h"
#include "base/os.h"

#include <stdbool.h>

/* How long an estimate is trusted over what a request is seen to use. */
#define TRUST_NS (100 * MILLISECOND)
/* How long memory that no request will free is waited for, such as another request's results. */
#define GRACE_NS SECOND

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

/* For a claim that waits or is blocked. A claim in the snapshot with its ticket is ignored. */
Decision policy_decide(const QueueSnapshot *queue, const Claim *self, Waits waits, uint64_t now);

/* The claim after a grant. */
Claim policy_granted(Claim claim, Decision decision, uint64_t started_ns, uint64_t now);
/* What a running request may come to use without asking. */
size_t policy_allowance(const Claim *claim, uint64_t now);
/* For a claim that waits in a stopped process: it keeps its memory, but loses its place in line. */
Claim policy_of_stopped_process(const Claim *claim);
/* When a request that has just allocated will count as idle. */
uint64_t policy_idle_from(uint64_t started_ns, uint64_t now);
/* What a request of which nothing is known asks for. */
size_t policy_first_guess(size_t room);
/* What a running request asks for when it is about to use `least`. */
size_t policy_next_reservation(const Claim *claim, size_t estimate, size_t least);

#endif
