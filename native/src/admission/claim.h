/* What admission knows of one request: the memory that it has, and that it asks for. */
#ifndef ADMISSION_CLAIM_H
#define ADMISSION_CLAIM_H

#include "base/os.h"

#include <stdbool.h>

/* How long an estimate is trusted over what a request is seen to use. */
#define TRUST_NS (100 * MILLISECOND)

typedef enum ClaimStage {
    CLAIM_WAITING, /* to start */
    CLAIM_RUNNING,
    CLAIM_BLOCKED /* it has started, and waits inside an allocation */
} ClaimStage;

enum {
    CLAIM_GUESSED = 1,    /* no measurement supports its estimate */
    CLAIM_RERUNNABLE = 2, /* a refusal costs it only a rerun */
    CLAIM_ON_THREAD = 4,  /* it has a thread to itself, which can be blocked later */
    CLAIM_AUTOMATIC = 8,  /* a hook made it, in a program that knows nothing of requests */
    /* No request, but a thread outside all requests that waits for one block. */
    CLAIM_OUTSIDE = 16,
    CLAIM_MAYBE_HELPER = 32, /* such a thread may be doing a running request's work */
    CLAIM_HOLDS_MUCH = 64,   /* it is blocked, with as much memory as makes a request large */
    CLAIM_SPLITTABLE = 128   /* after a refusal it is run in smaller pieces */
};

/* Whole words, since claims are copied through the ledger word by word. Figures are bytes. */
typedef struct Claim {
    uint64_t ticket; /* the order of arrival, across the group */
    uint64_t stage, flags;
    uint64_t reserved;
    uint64_t used, peak;
    uint64_t wanted; /* the reservation that it waits for */
    uint64_t least;  /* what it will use once its present allocation succeeds, or 0 */
    uint64_t trusted_until_ns;
    uint64_t idle_ns; /* from when it counts as idle, unless it allocates again */
} Claim;

/* The part of its reservation that a claim is expected to use. The rest may be lent. */
size_t claim_expected(const Claim *claim, uint64_t now);
/* The same, going only by what it has been seen to use. */
size_t claim_expected_from_use(const Claim *claim, uint64_t now);
/* The claim after a grant. */
Claim claim_granted(Claim claim, size_t reserved, bool is_trusted, uint64_t started_ns,
                    uint64_t now);
/* What a running request may come to use without asking. */
size_t claim_allowance(const Claim *claim, uint64_t now);
/* For a claim that waits in a stopped process: it keeps its memory, but loses its place in line. */
Claim claim_of_stopped_process(const Claim *claim);
/* When a request that has just allocated will count as idle. */
uint64_t claim_idle_from(uint64_t started_ns, uint64_t now);
/* What a request of which nothing is known asks for. */
size_t claim_first_guess(size_t room);
/* What a running request asks for when it is about to use `least`. */
size_t claim_next_reservation(const Claim *claim, size_t estimate, size_t least);

#endif
