#include "ledger/siblings.h"

#include "base/bits.h"
#include "base/futex.h"
#include "base/os.h"
#include "ledger/ledger.h"

#define BID_TIMEOUT (20 * MILLISECOND)
#define BID_POLL (MILLISECOND / 10)
/* Poll: a sibling that dies does not wake the futex. */
#define ANSWER_POLL (10 * MILLISECOND)

/* The slot that holds this process's bid, which is not its own any more after a move to a new file.
 * Under the budget's lock. */
static LedgerSlot *bidding;

void siblings_bid(size_t bytes) {
    bidding = ledger_own_slot();
    if (bidding)
        bidding->account.bid = larger(bytes, 1);
}

bool siblings_end_bid(void) {
    bool stood = !bidding || atomic_exchange(&bidding->account.bid, 0);
    return stood && bidding == ledger_own_slot();
}

static bool is_outranked(void) {
    for (LedgerMember member = {0}; ledger_next(&member) && !member.is_self;)
        if (member.slot->account.bid)
            return true;
    return false;
}

void siblings_settle_bids(void) {
    siblings_end_bid();
    uint64_t deadline = os_now_ns() + BID_TIMEOUT;
    while (is_outranked() && os_now_ns() < deadline)
        ledger_await_change(ledger_changes(), BID_POLL);
    for (LedgerMember member = {0}; ledger_next(&member);)
        member.slot->account.bid = 0;
}

static uint64_t given_so_far(void) {
    uint64_t given = 0;
    for (LedgerMember member = {0}; ledger_next(&member);)
        given += member.is_self ? 0 : member.slot->account.given;
    return given;
}

/* A member that has failed to answer once is probably stopped, and is not waited for until it
 * answers again. */
static bool owes_answer(const LedgerMember *member, uint64_t ticket) {
    const LedgerAccount *account = &member->slot->account;
    uint64_t answered = account->answered;
    return !member->is_self && account->listening && account->asked >= ticket &&
           answered < ticket && account->ignored != answered + 1;
}

size_t siblings_withheld_bytes(const LedgerSlot *slot) {
    const LedgerAccount *account = &slot->account;
    uint64_t answered = account->answered;
    bool is_silent = account->ignored == answered + 1 && account->asked > answered;
    return is_silent ? excess_over(account->held, account->baseline) : 0;
}

static bool any_owes_answer(uint64_t ticket) {
    for (LedgerMember member = {0}; ledger_next_live(&member);)
        if (owes_answer(&member, ticket))
            return true;
    return false;
}

static void give_up_on_unanswered(uint64_t ticket) {
    for (LedgerMember member = {0}; ledger_next(&member);)
        if (owes_answer(&member, ticket))
            member.slot->account.ignored = member.slot->account.answered + 1;
}

bool siblings_ask(size_t bytes, bool is_pressing, uint64_t deadline_ns) {
    uint64_t given = given_so_far();
    /* The amounts are written before the ticket is taken, so that an answer to any later ticket
     * covers them too. */
    for (LedgerMember member = {0}; ledger_next(&member);) {
        LedgerAccount *account = &member.slot->account;
        if (!member.is_self && account->listening)
            raise_to(is_pressing ? &account->wanted : &account->wished, larger(bytes, 1));
    }
    uint64_t ticket = ledger_take_ticket();
    for (LedgerMember member = {0}; ledger_next(&member);) {
        LedgerAccount *account = &member.slot->account;
        if (member.is_self || !account->listening)
            continue;
        raise_to(&account->asked, ticket);
        futex_notify(&account->wake_futex);
    }
    for (uint32_t seen = ledger_changes(); any_owes_answer(ticket); seen = ledger_changes()) {
        if (!is_pressing && given_so_far() - given >= bytes)
            break;
        if (os_now_ns() >= deadline_ns) {
            give_up_on_unanswered(ticket);
            break;
        }
        ledger_await_change(seen, ANSWER_POLL);
    }
    return given_so_far() != given;
}
