#include "ledger/totals.h"

#include "base/bits.h"
#include "ledger/ledger.h"

/* Figures from the file are capped, so that a sum of garbled ones cannot overflow. */
#define LARGEST_FIGURE ((size_t)1 << 52)
#define MOST_SNAPSHOTS 16

static size_t figure(const _Atomic uint64_t *written) {
    return smaller(*written, LARGEST_FIGURE);
}

/* A process and its children. The memory that they share is charged once, to whichever has kept
 * most of it. */
typedef struct Family {
    uint64_t parent_id;
    size_t shared_with_children; /* 0 once the parent has gone */
    const LedgerAccount *largest_child;
} Family;

static Family find_family(uint64_t parent_id) {
    Family family = {.parent_id = parent_id};
    size_t most = 0;
    for (LedgerMember member = {0}; ledger_next(&member);) {
        const LedgerAccount *account = &member.slot->account;
        size_t inherited = figure(&account->inherited);
        if (account->identity == parent_id)
            family.shared_with_children = figure(&account->shared_with_children);
        if (account->parent_id == parent_id && inherited > most) {
            most = inherited;
            family.largest_child = account;
        }
    }
    return family;
}

/* The part of an account that another member counts already. */
static size_t paid_by_another(const LedgerAccount *account, Family *latest) {
    size_t inherited = figure(&account->inherited);
    if (!inherited)
        return 0;
    if (latest->parent_id != account->parent_id)
        *latest = find_family(account->parent_id);
    return latest->largest_child == account ? smaller(inherited, latest->shared_with_children)
                                            : inherited;
}

static void add(Totals *totals, const LedgerMember *member, Family *latest) {
    const LedgerAccount *account = &member->slot->account;
    totals->edits += account->edits;
    /* A bid is withdrawn only after its claim is written, so it is read first. */
    size_t bid = figure(&account->bid);
    size_t claimed = figure(&account->claimed), held = figure(&account->held);
    size_t overdrawn = figure(&account->overdrawn);
    size_t shared = paid_by_another(account, latest);
    size_t forked = larger(figure(&account->inherited), figure(&account->shared_with_children));
    totals->members++;
    totals->claimed += excess_over(claimed, shared);
    totals->resident += excess_over(held, shared + overdrawn);
    totals->overdrawn += overdrawn;
    totals->cached += figure(&account->cached);
    totals->baseline += excess_over(figure(&account->baseline), shared);
    totals->unshared += excess_over(claimed, forked);
    size_t copies = smaller(shared, figure(&account->writable));
    totals->copies += copies;
    if (member->is_self) {
        totals->own_copies = copies;
        return;
    }
    totals->others_claimed += excess_over(claimed, shared);
    /* Untouched memory that a fork shares counts once, and not for every child, which may never
     * write it. */
    totals->others_untouched += smaller(figure(&account->untouched), excess_over(claimed, shared));
    totals->others_cached += figure(&account->cached);
    totals->others_bids += bid;
    totals->others_spilled += figure(&account->spilled);
}

Totals totals_read(void) {
    Totals totals = {0};
    Family latest = {0};
    for (LedgerMember member = {0}; ledger_next(&member);)
        add(&totals, &member, &latest);
    return totals;
}

bool totals_drop_dead_members(void) {
    size_t listed = 0, living = 0;
    for (LedgerMember member = {0}; ledger_next(&member);)
        listed++;
    for (LedgerMember member = {0}; listed > 1 && ledger_next_live(&member);)
        living++;
    return listed > 1 && living < listed;
}

Totals totals_snapshot(void) {
    totals_drop_dead_members();
    Totals totals = totals_read();
    for (int taken = 1; taken < MOST_SNAPSHOTS; taken++) {
        Totals again = totals_read();
        if (again.edits == totals.edits && again.members == totals.members &&
            again.resident == totals.resident)
            break;
        totals = again;
    }
    return totals;
}
