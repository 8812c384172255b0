#include "ledger/tally.h"

#include "base/bits.h"
#include "ledger/ledger.h"

/* No sum of garbled figures overflows. */
#define LARGEST_FIGURE ((size_t)1 << 52)
#define MOST_SNAPSHOTS 16

static size_t figure(const _Atomic uint64_t *written) {
    return smaller(*written, LARGEST_FIGURE);
}

/* A process and its children. Whichever has kept most of what they share pays for it. */
typedef struct Family {
    uint64_t benefactor;
    size_t bequeathed; /* 0 once the benefactor has gone */
    const LedgerAccount *richest_heir;
} Family;

static Family find_family(uint64_t benefactor) {
    Family family = {.benefactor = benefactor};
    size_t most = 0;
    for (LedgerMember member = {0}; ledger_next(&member);) {
        const LedgerAccount *account = &member.slot->account;
        size_t inherited = figure(&account->inherited);
        if (account->identity == benefactor)
            family.bequeathed = figure(&account->bequeathed);
        if (account->benefactor == benefactor && inherited > most) {
            most = inherited;
            family.richest_heir = account;
        }
    }
    return family;
}

/* The part of an account that another member counts already. */
static size_t paid_by_another(const LedgerAccount *account, Family *latest) {
    size_t inherited = figure(&account->inherited);
    if (!inherited)
        return 0;
    if (latest->benefactor != account->benefactor)
        *latest = find_family(account->benefactor);
    return latest->richest_heir == account ? smaller(inherited, latest->bequeathed) : inherited;
}

static void add(Tally *tally, const LedgerMember *member, Family *latest) {
    const LedgerAccount *account = &member->slot->account;
    tally->edits += account->edits;
    /* A bid is withdrawn only after its claim is written, so it is read first. */
    size_t bid = figure(&account->bid);
    size_t claimed = figure(&account->claimed), held = figure(&account->held);
    size_t overdrawn = figure(&account->overdrawn);
    size_t shared = paid_by_another(account, latest);
    size_t forked = larger(figure(&account->inherited), figure(&account->bequeathed));
    tally->members++;
    tally->claimed += excess_over(claimed, shared);
    tally->resident += excess_over(held, shared + overdrawn);
    tally->overdrawn += overdrawn;
    tally->cached += figure(&account->cached);
    tally->standing += excess_over(figure(&account->standing), shared);
    tally->unshared += excess_over(claimed, forked);
    size_t copies = smaller(shared, figure(&account->writable));
    tally->copies += copies;
    if (member->is_self) {
        tally->own_copies = copies;
        return;
    }
    tally->others_claimed += excess_over(claimed, shared);
    /* What a fork shares unwritten is owed once, and not by every child that may never write it. */
    tally->others_untouched += smaller(figure(&account->untouched), excess_over(claimed, shared));
    tally->others_cached += figure(&account->cached);
    tally->others_bids += bid;
}

Tally tally_take(void) {
    Tally tally = {0};
    Family latest = {0};
    for (LedgerMember member = {0}; ledger_next(&member);)
        add(&tally, &member, &latest);
    return tally;
}

bool tally_drop_the_dead(void) {
    size_t listed = 0, living = 0;
    for (LedgerMember member = {0}; ledger_next(&member);)
        listed++;
    for (LedgerMember member = {0}; listed > 1 && ledger_next_live(&member);)
        living++;
    return listed > 1 && living < listed;
}

Tally tally_snapshot(void) {
    tally_drop_the_dead();
    Tally tally = tally_take();
    for (int taken = 1; taken < MOST_SNAPSHOTS; taken++) {
        Tally again = tally_take();
        if (again.edits == tally.edits && again.members == tally.members &&
            again.resident == tally.resident)
            break;
        tally = again;
    }
    return tally;
}
