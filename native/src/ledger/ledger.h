/* This process's membership of a group: a slot in a file that the group's processes all map.
 *
 * No lock spans processes, so a stopped or killed one blocks nobody. Each writes its own slot and
 * reads the others'. Anyone of the same user can write the file: treat what is read as input.
 * Pointers from here stay valid for good, but lead to private memory once the membership ends. */
#ifndef LEDGER_LEDGER_H
#define LEDGER_LEDGER_H

#include "inferpool.h"
#include "ledger/ledger_file.h"

/* These take the ledger's lock, which comes after the budget's and the heaps'. */

/* Leaves any other group; "" only leaves. After a failure ledger_verify keeps trying. */
inferpool_status ledger_join(const char *name);
/* Moves to a new file if this one was removed or damaged, and returns whether there is a slot.
 * One system call. */
bool ledger_verify(void);

typedef struct LedgerText {
    char text[LEDGER_NAME_MAX + 192];
} LedgerText;

/* The file's path, or why there is no slot. */
LedgerText ledger_describe(void);

typedef struct LedgerMember {
    size_t next; /* one more than its slot's index */
    uint64_t token;
    LedgerSlot *slot;
    bool is_self;
} LedgerMember;

/* Iterates over the living members; start from {0}. It frees the slots of dead ones, and makes a
 * system call for each sibling. */
bool ledger_next_live(LedgerMember *member);

/* Around a fork. The child gets a blank slot of its own. */
void ledger_before_fork(void);
void ledger_after_fork(bool in_child);

/* These take no lock and make no system call, but for waiting and waking. */

/* Like ledger_next_live, but also yields dead members whose slots nobody has freed yet. */
bool ledger_next(LedgerMember *member);
/* NULL outside a group. */
LedgerSlot *ledger_own_slot(void);
LedgerArea *ledger_own_area(void);
/* 0 outside a group. It changes whenever the process gets a new, blank slot. */
uint64_t ledger_membership(void);

/* Returns a number that is higher than any taken before in the group, from 1. */
uint64_t ledger_take_ticket(void);
/* Returns true to only one process of the group, and only once for each bit. */
bool ledger_claim_notice(uint32_t bit);
/* To wait for a change: read this count, check the condition, then call ledger_await_change. A
 * member's death does not wake the futex, so use a short timeout. Outside a group the count is
 * private. */
uint32_t ledger_changes(void);
void ledger_await_change(uint32_t seen, uint64_t timeout_ns);
void ledger_announce_change(void);

#endif
