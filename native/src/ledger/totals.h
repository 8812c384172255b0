/* What the ledger's accounts add up to. Outside a group, nothing.
 *
 * All of a parent's children are taken to share the same blocks. So if the parent replaces its
 * model and forks again while old workers live, only the larger model counts. A grandchild whose
 * parent has gone counts its blocks a second time. */
#ifndef LEDGER_TOTALS_H
#define LEDGER_TOTALS_H

#include <stdbool.h>
#include <stddef.h>

/* Memory that a fork shares counts once. */
typedef struct Totals {
    size_t members;
    size_t claimed, resident, overdrawn, cached, baseline;
    size_t unshared; /* the part of `claimed` that no fork shares */
    size_t copies;   /* what writing to shared blocks would add */
    size_t own_copies;
    size_t others_claimed, others_cached, others_untouched, others_bids, others_spilled;
    size_t edits;
} Totals;

/* Makes no system call, so it includes dead members whose slots nobody has freed yet. A member that
 * grows meanwhile shows in `others_bids` or in `claimed`. */
Totals totals_read(void);
/* Frees the slots of dead members, and returns whether there were any. */
bool totals_drop_dead_members(void);
/* The totals of the living members. They are those of one moment, unless the group is very busy. */
Totals totals_snapshot(void);

#endif
