/* What admission knows of one request: the memory that it has, and that it asks for. */
#ifndef ADMISSION_CLAIM_H
#define ADMISSION_CLAIM_H

#include <stddef.h>
#include <stdint.h>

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
    CLAIM_MAYBE_HELPER = 32 /* such a thread may be doing a running request's work */
};

/* Whole words, since claims are copied through the ledger word by word. Figures are bytes. */
typedef struct Claim {
    uint64_t ticket; /* the order of arrival, across the group */
    uint64_t stage, flags;
    uint64_t reserved;
    uint64_t used, peak;
    uint64_t wanted; /* the reservation that it waits for */
    uint64_t least;  /* what it will use once the allocation that it is blocked in succeeds */
    uint64_t trusted_until_ns;
    uint64_t idle_ns; /* from when it counts as idle, unless it allocates again */
} Claim;

#endif
