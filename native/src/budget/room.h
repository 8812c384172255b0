/* The room under a limit that other processes share: the container's, or a shared size.
 * Under the budget's lock. */
#ifndef BUDGET_ROOM_H
#define BUDGET_ROOM_H

#include "budget/state.h"
#include "ledger/totals.h"

typedef struct Room {
    size_t bytes;         /* for the pool to grow, if no sibling's bid succeeds */
    size_t overcommitted; /* what the container would lack if all untouched memory were written */
    Totals totals;
} Room;

/* Measures the room. To save time it may give too low a figure, but never one below `need.least` if
 * that much is there. */
Room room_measure(Budget *budget, Need need);
/* Reserves room for the need and a small allowance, and returns how much. If that is less than
 * `need.least`, it is reserved only with `in_part`. */
size_t room_reserve(Budget *budget, Need need, bool in_part);
/* Updates the estimate of untouched memory from a count of the pool's pages. */
void room_accept_count(Budget *budget, Count count);

#endif
