#include "ledger/ledger.h"

#include "base/bits.h"
#include "base/bus_guard.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "base/futex.h"
#include "base/lock.h"
#include "base/os.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define RETRY_GAP (100 * MILLISECOND)
#define MOST_ATTEMPTS 4

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char group_name[LEDGER_NAME_MAX];
static LedgerFile file;
static const char *problem; /* why there is no slot */
static uint64_t own_token, next_attempt_ns;

/* Changed under the lock. */
static _Atomic(Ledger *) mapped;
static _Atomic(LedgerSlot *) own_slot;
static _Atomic uint64_t joins;

static LedgerHeader header_outside_a_group;

static LedgerHeader *header(void) {
    Ledger *ledger = mapped;
    return ledger ? &ledger->header : &header_outside_a_group;
}

uint64_t ledger_take_ticket(void) {
    return ++header()->tickets;
}

bool ledger_claim_notice(uint32_t bit) {
    static _Atomic uint32_t claimed_here;
    return !(atomic_fetch_or(&claimed_here, bit) & bit) &&
           !(atomic_fetch_or(&header()->notices, bit) & bit);
}

uint32_t ledger_changes(void) {
    return header()->changes;
}

void ledger_await_change(uint32_t seen, uint64_t timeout_ns) {
    futex_wait(&header()->changes, seen, timeout_ns);
}

void ledger_announce_change(void) {
    futex_notify(&header()->changes);
}

LedgerSlot *ledger_own_slot(void) {
    return own_slot;
}

LedgerArea *ledger_own_area(void) {
    LedgerSlot *slot = own_slot;
    return slot ? &slot->area : NULL;
}

uint64_t ledger_membership(void) {
    return own_slot ? joins : 0;
}

/* Replaces the ledger's mapping with blank memory. Other threads may still hold pointers into it,
 * so it is never unmapped. */
static void retire_mapping(void) {
    own_slot = NULL;
    void *blank = mmap(atomic_exchange(&mapped, NULL), sizeof(Ledger), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    if (blank != MAP_FAILED)
        bus_guard_watch(GUARDED_LEDGER, NULL, 0);
}

static void leave(void) {
    if (!mapped)
        return;
    if (ledger_file_health(&file) != LEDGER_CUT) {
        uint64_t token = own_token;
        atomic_compare_exchange_strong(&own_slot->token, &token, 0);
        futex_notify(&own_slot->account.wake_futex);
        ledger_announce_change();
    }
    retire_mapping();
    ledger_file_close(&file);
}

static const char *occupy_slot(void) {
    size_t index;
    const char *failure = ledger_file_take_slot(&file, &index);
    if (failure)
        return failure;
    Ledger *ledger =
        mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0);
    if (ledger == MAP_FAILED)
        return strerror(errno);
    bus_guard_watch(GUARDED_LEDGER, ledger, sizeof *ledger);
    raise_to(&ledger->header.slots_used, index + 1);
    own_token = larger(++ledger->header.tickets, 1);
    ledger->slots[index].token = own_token;
    joins++;
    mapped = ledger;
    own_slot = &ledger->slots[index];
    futex_notify(&header_outside_a_group.changes);
    return NULL;
}

static void enter(void) {
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        problem = ledger_file_open(&file, group_name);
        if (problem)
            break;
        problem = occupy_slot();
        if (!problem)
            return;
        bool replaced = ledger_file_health(&file) != LEDGER_WHOLE;
        ledger_file_close(&file);
        if (!replaced)
            break;
    }
    next_attempt_ns = os_now_ns() + RETRY_GAP;
}

static LedgerText describe(void) {
    LedgerText about = {""};
    if (*group_name && problem)
        (void)snprintf(about.text, sizeof about.text, "the ledger %s cannot be used: %.80s",
                       file.path, problem);
    else if (*group_name)
        (void)snprintf(about.text, sizeof about.text, "%s", file.path);
    return about;
}

/* Joins the ledger, and prints any failure, for callers that cannot return an error. */
static void enter_or_complain(void) {
    enter();
    if (problem)
        print_line("%s", describe().text);
}

LedgerText ledger_describe(void) {
    mutex_lock(&lock, LOCK_LEDGER);
    LedgerText about = describe();
    mutex_unlock(&lock, LOCK_LEDGER);
    return about;
}

inferpool_status ledger_join(const char *name) {
    DEFER_CANCELLATION();
    mutex_lock(&lock, LOCK_LEDGER);
    if (strcmp(name, group_name) != 0)
        leave();
    (void)snprintf(group_name, sizeof group_name, "%s", name);
    if (*name && !mapped) {
        ledger_file_remove_abandoned();
        enter();
    }
    inferpool_status status =
        *name && !mapped ? fail(INFERPOOL_ERROR_CONFIG, "%s", describe().text) : INFERPOOL_OK;
    mutex_unlock(&lock, LOCK_LEDGER);
    return status;
}

static bool is_garbled(void) {
    const LedgerHeader *seen = header();
    return seen->magic != LEDGER_MAGIC || seen->version != LEDGER_VERSION ||
           seen->slots_used > LEDGER_SLOTS || own_slot >= mapped->slots + seen->slots_used ||
           own_slot->token != own_token;
}

static void move_if_unsound(void) {
    LedgerHealth health = ledger_file_health(&file);
    bool damaged = health == LEDGER_CUT || is_garbled();
    if (damaged) {
        print_line("the ledger %s was damaged while in use, and is replaced", file.path);
        ledger_file_remove(&file);
    }
    if (damaged || health == LEDGER_REMOVED) {
        leave();
        enter_or_complain();
    }
}

bool ledger_verify(void) {
    DEFER_CANCELLATION();
    mutex_lock(&lock, LOCK_LEDGER);
    if (mapped)
        move_if_unsound();
    else if (*group_name && os_now_ns() >= next_attempt_ns)
        enter();
    mutex_unlock(&lock, LOCK_LEDGER);
    return own_slot;
}

bool ledger_next(LedgerMember *member) {
    Ledger *ledger = mapped;
    size_t used = ledger ? smaller(ledger->header.slots_used, LEDGER_SLOTS) : 0;
    while (member->next < used) {
        member->slot = &ledger->slots[member->next++];
        member->token = member->slot->token;
        member->is_self = member->slot == own_slot;
        if (member->token)
            return true;
    }
    return false;
}

bool ledger_next_live(LedgerMember *member) {
    DEFER_CANCELLATION();
    mutex_lock(&lock, LOCK_LEDGER);
    bool cut = mapped && !member->next && ledger_file_health(&file) == LEDGER_CUT, found = false;
    while (!cut && !found && ledger_next(member)) {
        found = member->is_self || ledger_file_slot_is_held(&file, member->next - 1);
        /* The token was read before the lock was tested, so this fails if a new process has taken
         * the slot since. */
        if (!found && atomic_compare_exchange_strong(&member->slot->token, &member->token, 0))
            ledger_announce_change();
    }
    mutex_unlock(&lock, LOCK_LEDGER);
    return found;
}

void ledger_before_fork(void) {
    mutex_lock(&lock, LOCK_LEDGER);
}

void ledger_after_fork(bool in_child) {
    if (in_child && mapped) {
        retire_mapping();
        ledger_file_disown(&file);
        enter_or_complain();
    }
    mutex_unlock(&lock, LOCK_LEDGER);
}

/* Leaves the group at exit, so that the last member removes the file. */
__attribute__((destructor)) static void give_up_slot_at_exit(void) {
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (mapped) {
        leave();
        group_name[0] = '\0';
    }
    pthread_mutex_unlock(&lock);
}
