/* How much memory a pool holds, and how much more it may take. Only this folder knows whether the
 * limit is a size, a group's or the container's.
 *
 * An allocation opens a credit before it takes a heap's lock, and the heap pays for new memory from
 * that credit. Under a limit only one credit is open at a time, so no room is given twice. */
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
    bool last_offer; /* no more can be had, so the heap must manage with `need.least` */
    bool overdrawn;  /* the heap may spend more than is left, if it must */
    bool locked;
    bool asked_for_frames, asked_in_vain;
    uint64_t asks_until_ns;
    Need need; /* set by a heap that finds the credit too small */
} Credit;

/* `overlap` tells which addresses the charges are for. */
void budget_init(Budget *budget, Overlap overlap, LiveReader live, const void *owner);
void budget_lock(Budget *budget);
void budget_unlock(Budget *budget);

/* Call with no heap's lock. Under a limit it holds the budget's lock until budget_close. The credit
 * starts with what can be had without a system call. */
Credit budget_open(Budget *budget);
void budget_close(Budget *budget, const Credit *credit);
/* Raises the credit as near to its `need` as there is room, and returns whether that is enough.
 * With POLICY_OVERDRAW it always is. */
bool budget_acquire(Budget *budget, Credit *credit, Policy policy);
/* If the credit is less than the heap wants, asks siblings once for the whole frames that they have
 * cached. It waits and returns as budget_ask_siblings does. */
bool budget_ask_for_spare_frames(Budget *budget, Credit *credit);
/* Asks the group's other processes to give up any room that they can, and waits briefly without the
 * budget's lock. If it returns true the credit starts afresh, and the heap should try again. */
bool budget_ask_siblings(Budget *budget, Credit *credit);
/* Whether the pool is still past its limit. If other processes share the limit, their use is read
 * again first. */
bool budget_confirm_excess(Budget *budget);
/* Whether the container lacks room for all the unwritten memory that the group holds. It looks
 * every 5 ms at most, and returns false in between. */
bool budget_is_overcommitted(Budget *budget);
/* For memory that is nice to have: makes the credit as near to `bytes` as there is room. */
void budget_offer(Budget *budget, Credit *credit, size_t bytes);

/* Under a heap's lock. */

/* Memory that a heap releases during an allocation is added to that allocation's credit. */
static inline void credit_add(Credit *credit, size_t bytes) {
    credit->left += smaller(bytes, NO_CEILING - credit->left);
}

bool budget_spend(Budget *budget, Credit *credit, size_t bytes);
/* Lowers the charge by memory that went back to the kernel. */
void budget_refund(Budget *budget, size_t bytes);
/* Call before written pages are swapped for fresh ones. The container's use will drop for a while,
 * and this keeps siblings from taking that room. */
void budget_will_renew(Budget *budget, size_t bytes);
/* Call after that swap. The memory stays charged, and now counts as unwritten. */
void budget_renew(Budget *budget, size_t bytes);

/* Under the budget's lock. */

void budget_set_limits(Budget *budget, Limits limits);
/* Call in a forked child. The parent may have given up shared memory before the child had a slot in
 * the ledger, and a sibling may have taken the room. That much becomes an overdraft. */
void budget_enter_child(Budget *budget);
/* Copies the limits to the stats page. */
void budget_show_limits(const Budget *budget);

typedef struct CeilingText {
    char text[400];
} CeilingText;

/* For a refusal: the limits, and who holds the room. It prints a notice if even the idle service
 * does not fit. */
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

/* The size from which a block is never reused without a look at the container, or SIZE_MAX. That
 * applies under `auto` while much is unwritten, since reuse may then add to what the kernel
 * charges. */
size_t budget_checks_reuse_from(const Budget *budget);

static inline bool budget_checks_reuse(const Budget *budget, size_t bytes) {
    return bytes >= budget_checks_reuse_from(budget);
}

static inline size_t budget_resident(const Budget *budget) {
    return smaller(peek(&budget->charged), peek(&budget->covered));
}

#endif
