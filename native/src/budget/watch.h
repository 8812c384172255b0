/* What the release thread does for a limit that other processes share. Call with no lock of the
 * budget's or a heap's. */
#ifndef BUDGET_WATCH_H
#define BUDGET_WATCH_H

#include "budget/state.h"

/* Whether room is so short that the pool should give up its cache before any sibling asks. */
bool watch_is_tight(Budget *budget);
/* Brings this process's figures in the ledger up to date. Returns when to call again, or NEVER. */
uint64_t watch_refresh(Budget *budget, uint64_t now);
/* Gives up the allowance, and under `auto` counts what has been touched. Returns the room that
 * siblings gain by it. */
size_t watch_yield(Budget *budget, bool recount);
/* Call before a block takes new memory. If it is large and the release thread has not kept the
 * group's footprint up to date, the calling thread does. */
void watch_before_growth(Budget *budget, size_t bytes);
/* Call now and then while a request waits. The release thread may be asleep, and the room that the
 * request waits for would then rest on an old scan. */
void watch_while_waiting(Budget *budget);
/* Call when a member's release thread has nothing more to do. */
void watch_note_rest(Budget *budget);

#endif
