/* Dealing with the group's other members: bidding against them, and asking for their caches. */
#ifndef LEDGER_SIBLINGS_H
#define LEDGER_SIBLINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A process bids before it adds up the ledger, so of two that race at least one sees the other. */
void siblings_bid(size_t bytes);
/* Withdraws the bid. False if a sibling has struck it out, and may have taken the room. */
bool siblings_end_bid(void);
/* For bids that cannot all be met: the lowest slot goes first. Withdraws this process's bid, waits
 * briefly for the lower ones, and strikes out the rest, so that a stopped bidder holds no room. */
void siblings_settle_bids(void);

/* Asks each to give back `bytes` in whole frames or, if pressing, in any form and to recount what
 * it has touched. Waits for the answers until the deadline. Returns whether any room came of it. */
bool siblings_ask(size_t bytes, bool is_pressing, uint64_t deadline_ns);

#endif
