#include "ledger/account.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/process_tree.h"
#include "ledger/ledger.h"

#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Figures shown;
static uint64_t shown_to; /* the ledger_membership() in which `shown` was written */
static uint64_t identity, parent_id;
static atomic_bool is_listening;
static atomic_size_t spilled;

void account_lock(void) {
    mutex_lock(&lock, LOCK_ACCOUNT);
}

void account_unlock(void) {
    mutex_unlock(&lock, LOCK_ACCOUNT);
}

static LedgerAccount *own_account(void) {
    LedgerSlot *slot = ledger_own_slot();
    return slot ? &slot->account : NULL;
}

/* Identifies this process to its children. Unlike a slot's token, it stays the same after a move to
 * a new file. */
static uint64_t own_identity(void) {
    if (!identity)
        identity = os_now_ns() ^ (uint64_t)getpid() << 40;
    return identity;
}

bool account_shows(const Figures *figures) {
    return shown_to == ledger_membership() && memcmp(figures, &shown, sizeof shown) == 0;
}

/* The order matters. A reader loads `claimed` first and what is deducted from it later, so it never
 * sees too little. */
static void write_shown(LedgerAccount *account) {
    account->identity = own_identity();
    account->parent_id = parent_id;
    account->listening = is_listening;
    account->inherited = shown.inherited;
    account->shared_with_children = shown.shared_with_children;
    account->writable = shown.writable;
    account->untouched = shown.untouched;
    account->claimed = shown.claimed;
    account->overdrawn = shown.overdrawn;
    account->held = shown.held;
    account->spilled = spilled;
}

static void write_lineage(LedgerAccount *account) {
    Lineage lineage = process_tree_own_lineage();
    account->pid_namespace = process_tree_namespace();
    account->root_pid = (uint64_t)lineage.root;
    account->pid = (uint64_t)lineage.pid;
}

void account_write(const Figures *figures) {
    shown = *figures;
    ledger_verify();
    shown_to = ledger_membership();
    LedgerAccount *account = own_account();
    if (!account)
        return;
    if (!account->pid)
        write_lineage(account);
    account->edits++;
    write_shown(account);
    account->edits++;
}

void account_write_use(size_t cached, size_t baseline) {
    /* This is called for every request, so a member skips the system call of ledger_verify. That is
     * made whenever the room is measured. */
    LedgerAccount *account = ledger_own_slot() || ledger_verify() ? own_account() : NULL;
    if (!account)
        return;
    account->cached = cached;
    account->baseline = baseline;
    if (shown_to != ledger_membership())
        account_write(&shown);
}

void account_add_spilled(ptrdiff_t bytes) {
    account_lock();
    spilled += (size_t)bytes;
    account_write(&shown);
    account_unlock();
}

size_t account_spilled(void) {
    return spilled;
}

void account_before_fork(void) {
    own_identity();
}

void account_after_fork_in_child(void) {
    parent_id = identity;
    identity = 0;
    is_listening = false;
}

void account_listen(bool listening) {
    is_listening = listening;
    LedgerAccount *account = ledger_verify() ? own_account() : NULL;
    if (account)
        account->listening = listening;
}

bool account_is_listening(void) {
    return is_listening;
}

_Atomic uint32_t *account_wake_futex(void) {
    static _Atomic uint32_t outside_a_group;
    LedgerAccount *account = own_account();
    return account ? &account->wake_futex : &outside_a_group;
}

bool account_is_asked(void) {
    LedgerAccount *account = ledger_verify() ? own_account() : NULL;
    return account && account->asked != account->answered;
}

Ask account_take_ask(void) {
    LedgerAccount *account = account_is_asked() ? own_account() : NULL;
    if (!account)
        return (Ask){0};
    uint64_t ticket = account->asked;
    return (Ask){account, ticket, atomic_exchange(&account->wanted, 0),
                 atomic_exchange(&account->wished, 0)};
}

void account_answer(Ask ask, size_t given) {
    ask.account->given += given;
    ask.account->answered = ask.ticket;
    ledger_announce_change();
}
