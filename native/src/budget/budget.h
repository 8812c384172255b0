/* How much memory a pool holds, and how much more it may take. Only this folder knows whether the
 * ceiling is a size, a group's or the container's.
 *
 * A request opens a credit before it takes a heap's lock, and the heap pays for new memory from
 * that credit. Under a ceiling one credit is open at a time, so its room is not given twice. */
#ifndef BUDGET_BUDGET_H
#define BUDGET_BUDGET_H

#include "base/error.h"
#include "budget/state.h"

typedef enum Policy {
    POLICY_REFUSE,
    POLICY_OVERDRAW /* for a caller that would not survive a refusal */
} Policy;

typedef struct Credit {
    size_t left;
    bool last_offer; /* there is no more to be had: the heap is to manage with `least` */
    bool overdrawn;  /* the heap may spend more than is left, where it cannot manage */
    bool locked;
    bool asked_for_frames, asked_in_vain;
    uint64_t asks_until_ns;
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
/* After an offer of less than is wanted: asks once for the whole frames that the group's others
 * have cached. They cost far fewer page faults than the parts that the heap would make do with. It
 * waits and returns as the next does. */
bool budget_ask_for_spare_frames(Budget *budget, Credit *credit);
/* After an offer that was not enough: asks the group's other processes for room, and waits briefly
 * without the budget's lock. If it returns true the credit starts afresh. */
bool budget_ask_siblings(Budget *budget, Credit *credit);
/* Whether the pool is past its ceiling, after a new look if others share that. */
bool budget_confirm_excess(Budget *budget);
/* Whether the container has filled up since cached memory was charged that may be untouched. */
bool budget_is_overcommitted(Budget *budget);
/* For memory that is nice to have: makes the credit as near to `bytes` as there is room. */
void budget_offer(Budget *budget, Credit *credit, size_t bytes);

/* Under a heap's lock. */

/* What a heap gives up in mid-request it may take again. */
static inline void credit_add(Credit *credit, size_t bytes) {
    credit->left += smaller(bytes, NO_CEILING - credit->left);
}

bool budget_spend(Budget *budget, Credit *credit, size_t bytes);
/* For memory that went back to the kernel. */
void budget_refund(Budget *budget, size_t bytes);
/* Before touched memory is swapped for fresh pages: no sibling may take the room between. */
void budget_will_renew(Budget *budget, size_t bytes);
/* For memory that was swapped for fresh pages, and stays charged. */
void budget_renew(Budget *budget, size_t bytes);

/* Under the budget's lock. */

void budget_set_limits(Budget *budget, Limits limits);
/* In a forked child. Its parent may have given up what the two shared before the child had a slot,
 * and a sibling taken the room: that much is an overdraft. */
void budget_enter_child(Budget *budget);
/* The lowest of the sizes and the container's limit, or NO_CEILING. */
size_t budget_limit(const Budget *budget);

typedef struct CeilingText {
    char text[400];
} CeilingText;

/* For a refusal: the limits, and who holds the room. */
CeilingText budget_describe(const Budget *budget);

/* With no lock of the budget's or a heap's. */

/* Says how many live bytes belong to no request. While none is under way, ALL_THAT_IS_LIVE. */
void budget_set_baseline(Budget *budget, size_t bytes);

/* What requests may use together: a limit less the baseline bytes, or NO_CEILING. */
typedef struct RequestRoom {
    size_t own;   /* this process's, under its size */
    size_t group; /* those of all the ledger's members, under a shared limit or the container's */
} RequestRoom;

/* Reads the container a few times a second at most. */
RequestRoom budget_request_room(Budget *budget);

/* With or without a lock. */

/* Brings the stats page's copy of the charge up to date. */
void budget_show(const Budget *budget);

static inline size_t budget_excess(const Budget *budget) {
    return excess_over(peek(&budget->charged), peek(&budget->ceiling));
}

/* The size from which a block must pass the budget each time that it is used again, or SIZE_MAX. */
size_t budget_checks_reuse_from(const Budget *budget);

static inline bool budget_checks_reuse(const Budget *budget, size_t bytes) {
    return bytes >= budget_checks_reuse_from(budget);
}

static inline size_t budget_resident(const Budget *budget) {
    return smaller(peek(&budget->charged), peek(&budget->covered));
}

#endif
