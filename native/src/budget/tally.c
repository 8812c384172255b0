#include "budget/tally.h"

#include "base/bits.h"
#include "budget/ledger.h"

/* No sum of garbled figures overflows. */
#define LARGEST_FIGURE ((size_t)1 << 52)
#define MOST_SNAPSHOTS 16

static size_t figure(const _Atomic uint64_t *written) {
    return smaller(*written, LARGEST_FIGURE);
}

/* Who pays for the memory that one process has handed down: itself, or once it has gone, the heir
 * that has kept most. */
typedef struct Payer {
    uint64_t benefactor;
    const LedgerAccount *account;
    size_t bytes;
} Payer;

static Payer find_payer(uint64_t benefactor) {
    Payer payer = {.benefactor = benefactor};
    for (LedgerMember member = {0}; ledger_next(&member);) {
        const LedgerAccount *account = &member.slot->account;
        if (account->identity == benefactor)
            return (Payer){benefactor, account, figure(&account->bequeathed)};
        size_t inherited = figure(&account->inherited);
        if (account->benefactor == benefactor && inherited > payer.bytes)
            payer = (Payer){benefactor, account, inherited};
    }
    return payer;
}

/* The part of an account that another member counts already. */
static size_t paid_by_another(const LedgerAccount *account, Payer *latest) {
    size_t inherited = figure(&account->inherited);
    if (!inherited)
        return 0;
    if (latest->benefactor != account->benefactor)
        *latest = find_payer(account->benefactor);
    return latest->account == account ? 0 : smaller(inherited, latest->bytes);
}

static void add(Tally *tally, const LedgerMember *member, Payer *latest) {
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
    tally->copies += smaller(shared, figure(&account->writable));
    if (member->is_self)
        return;
    tally->others_claimed += excess_over(claimed, shared);
    tally->others_untouched += figure(&account->untouched);
    tally->others_bids += bid;
}

Tally tally_take(void) {
    Tally tally = {0};
    Payer latest = {0};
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
