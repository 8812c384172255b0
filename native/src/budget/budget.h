/* How much memory a pool holds, and how much more it may take. Only this folder knows whether the
 * ceiling is a size or the container's.
 *
 * A request opens a credit before it takes a heap's lock, and the heap pays for new memory from
 * that credit. Under a ceiling one credit is open at a time, so its room is not given twice. */
#ifndef BUDGET_BUDGET_H
#define BUDGET_BUDGET_H

#include "base/atomics.h"
#include "base/bits.h"
#include "base/error.h"
#include "base/lock.h"
#include "budget/container.h"

#define NO_CEILING SIZE_MAX

typedef enum Policy {
    POLICY_REFUSE,
    POLICY_OVERDRAW /* for a caller that would not survive a refusal */
} Policy;

typedef size_t (*LiveReader)(const inferpool_pool *owner);

typedef struct Budget {
    _Alignas(CACHE_LINE) atomic_size_t charged; /* resident and overdrawn */
    atomic_size_t ceiling;                      /* the size; in a container, `covered` */
    atomic_size_t covered; /* charges beyond this are overdrawn; NO_CEILING if none have been */
    atomic_size_t peak_resident, released;
    atomic_bool limited;

    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* guards the rest */
    bool follows_container;
    size_t allowance; /* of the container's room: to be had without another look */
    Container container;
    Overlap overlap;
    LiveReader live;
    const void *owner;
    size_t shared_limit;
    atomic_size_t standing;
} Budget;

typedef struct Need {
    size_t wanted; /* for the heap to grow as it would with no limit */
    size_t least;  /* for it to manage by giving up its spare memory */
} Need;

typedef struct Credit {
    size_t left;
    bool last_offer; /* there is no more to be had: the heap is to manage with `least` */
    bool overdrawn;  /* the heap may spend more than is left, where it cannot manage */
    bool locked;
    Need need; /* set by a heap that finds the credit too small */
} Credit;

/* `overlap` tells which addresses the charges are for. */
void budget_init(Budget *budget, Overlap overlap, LiveReader live, const void *owner);
void budget_lock(Budget *budget);
void budget_unlock(Budget *budget);

/* With no heap's lock. The credit starts with what can be had without asking the kernel. */
Credit budget_open(Budget *budget);
void budget_close(Budget *budget, const Credit *credit);
/* Makes the best offer for the credit's need, and returns whether that is enough. */
bool budget_acquire(Budget *budget, Credit *credit, Policy policy);
/* Whether the pool is past its ceiling, after a new look if that is the container's. */
bool budget_confirm_excess(Budget *budget);

/* Under a heap's lock. */

/* What a heap gives up in mid-request it may take again. */
static inline void credit_add(Credit *credit, size_t bytes) {
    credit->left += smaller(bytes, NO_CEILING - credit->left);
}

bool budget_spend(Budget *budget, Credit *credit, size_t bytes);
/* For memory that went back to the kernel. */
void budget_refund(Budget *budget, size_t bytes);
/* For memory that was swapped for fresh pages, and stays charged. */
void budget_renew(Budget *budget, size_t bytes);

/* Under the budget's lock. */

void budget_set_ceiling(Budget *budget, size_t size, bool follows_container);
/* The size or the container's limit, or NO_CEILING. */
size_t budget_limit(const Budget *budget);

typedef struct CeilingText {
    char text[128];
} CeilingText;

/* What follows "INFERPOOL_LIMIT is" in a refusal. */
CeilingText budget_describe(const Budget *budget);

/* With no lock of the budget's or a heap's. */

#define ALL_THAT_IS_LIVE SIZE_MAX

/* Says how many live bytes belong to no request. While none is under way, ALL_THAT_IS_LIVE. */
void budget_set_standing(Budget *budget, size_t bytes);

/* What requests may use together: a limit less the standing bytes, or NO_CEILING. */
typedef struct RequestRoom {
    size_t own;   /* this process's, under its size */
    size_t group; /* those of all the ledger's members, under a shared limit or the container's */
} RequestRoom;

/* Reads the container a few times a second at most. */
RequestRoom budget_request_room(Budget *budget);

/* With or without a lock. */

static inline size_t budget_excess(const Budget *budget) {
    return excess_over(peek(&budget->charged), peek(&budget->ceiling));
}

static inline size_t budget_resident(const Budget *budget) {
    return smaller(peek(&budget->charged), peek(&budget->covered));
}

#endif
