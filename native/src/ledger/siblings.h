/* Reserving room against the group's other members, and asking for their caches. A bid is room that
 * a member is about to claim. */
#ifndef LEDGER_SIBLINGS_H
#define LEDGER_SIBLINGS_H

#include "ledger/ledger_format.h"

#include <stdbool.h>
#include <stddef.h>

/* A process bids before it adds up the ledger, so of two that race at least one sees the other. */
void siblings_bid(size_t bytes);
/* Withdraws the bid. Returns false if a sibling has cancelled it, and so may have taken the
 * room. */
bool siblings_end_bid(void);
/* For bids that cannot all be met: the lowest slot goes first. Withdraws this process's bid, waits
 * briefly for those of lower slots, and cancels the rest, so that a stopped bidder holds no
 * room. */
void siblings_settle_bids(void);

/* Asks each sibling to give back `bytes` of whole cached frames. If `is_pressing`, any cache will
 * do, and siblings also recount their untouched memory. Waits for answers until the deadline, and
 * returns whether any room was freed. */
bool siblings_ask(size_t bytes, bool is_pressing, uint64_t deadline_ns);
/* If the member has stopped answering, all that it holds beside its baseline. Otherwise 0. */
size_t siblings_withheld_bytes(const LedgerSlot *slot);

#endif
