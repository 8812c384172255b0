/* The room under a limit that other processes share: the container's, or a shared size.
 * Under the budget's lock. */
#ifndef BUDGET_ROOM_H
#define BUDGET_ROOM_H

#include "budget/state.h"
#include "ledger/totals.h"

typedef struct Room {
    size_t bytes;         /* for the pool to grow, if no sibling's bid succeeds */
    size_t overcommitted; /* what the container lacks, should all that is handed out be written */
    Totals totals;
} Room;

/* The room may be understated, but not to below `least`, and to below `wanted` only to save time.
 */
Room room_measure(Budget *budget, Need need);
/* Makes room this pool's alone, for the need and a small allowance. Less than `least` is returned
 * all the same, but is reserved only if `in_part`. */
size_t room_reserve(Budget *budget, Need need, bool in_part);
/* Takes in a count of the pool's pages. */
void room_accept_count(Budget *budget, Count count);

#endif
