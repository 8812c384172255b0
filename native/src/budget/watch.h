/* What the background thread does for a limit that other processes share. Calls hold no lock of
 * the budget's or a heap's. */
#ifndef BUDGET_WATCH_H
#define BUDGET_WATCH_H

#include "budget/state.h"

/* Whether the pool should give up its cache unasked. */
bool watch_is_tight(Budget *budget);
/* Keeps the ledger's figures fresh, and returns when to come again, or NEVER. */
uint64_t watch_refresh(Budget *budget, uint64_t now);
/* Gives up the allowance, and under `auto` counts what has been touched. Returns the room that
 * siblings gain by it. */
size_t watch_yield(Budget *budget, bool recount);

#endif
