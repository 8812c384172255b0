/* The default pool's budget as a member of a group: which group, and what it tells the others.
 * A member with no release thread tells them nothing new until it next uses its pool. Until then,
 * blocks that it has written since count twice under limit=auto. */
#ifndef BUDGET_MEMBERSHIP_H
#define BUDGET_MEMBERSHIP_H

#include "budget/state.h"

/* Under the budget's lock. */

/* Joins the group that these settings call for, if any. Only a shared limit can make it fail. */
inferpool_status membership_choose(Budget *budget, Limits limits, const char *name);
/* After the process has been moved to another cgroup. */
void membership_follow_move(Budget *budget);
/* When a credit closes: withdraws its reservation, and publishes the final charge. */
void membership_publish_settled(Budget *budget);

/* With any lock of a pool's, or none. */

/* Writes this process's figures to the ledger. It costs only a comparison if nothing has
 * changed. */
void membership_publish(Budget *budget);
/* Writes the figures that follow live bytes, which change with no call to the budget. Returns
 * whether the process has a slot in the ledger. */
bool membership_publish_use(Budget *budget);
size_t membership_baseline(const Budget *budget);
/* Lowers a member's charge. */
void membership_refund(Budget *budget, size_t bytes);

/* Around a fork. */

typedef struct SharedBlocks {
    size_t bytes, writable;
} SharedBlocks;

/* Under the budget's lock, before the heaps' are taken. */
void membership_prepare_fork(Budget *budget);
/* Records the memory that the child will share. Call with all of the pool's locks. */
void membership_share_with_child(Budget *budget, SharedBlocks blocks);
/* Call these two once for each fork, inside all other locks. */
void membership_before_fork(void);
void membership_after_fork(bool in_child);
/* Call in the child once it has dropped its cache. What is left counts as shared with the
 * parent. */
void membership_inherit(Budget *budget);
/* Records that a block shared with a parent or child was freed, and left frames of `emptied` bytes
 * unused. The next refunds are taken to be of that memory. */
void membership_note_shared_free(Budget *budget, SharedBlocks freed, size_t emptied,
                                 bool was_inherited);

#endif
