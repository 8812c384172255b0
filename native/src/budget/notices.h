/* What the default pool tells the user about its limit. Each notice is printed once in a group.
 * Under the budget's lock. */
#ifndef BUDGET_NOTICES_H
#define BUDGET_NOTICES_H

#include "budget/state.h"

/* If `auto` has found no limit but the machine's memory. */
void notice_missing_limit(const Budget *budget);
/* If what the group holds outside any request leaves no room under INFERPOOL_MEMORY. Call after a
 * measurement of the room. */
void notice_idle_excess(const Budget *budget);

#endif
