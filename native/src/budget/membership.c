#include "budget/membership.h"

#include "base/error.h"
#include "ledger/account.h"
#include "ledger/ledger.h"

#include <inttypes.h>
#include <stdio.h>

/* A child inherits its parent's estimate of untouched memory and may never count for itself, so the
 * parent counts before a fork if the estimate is this large. */
#define WORTH_COUNTING_FOR_A_CHILD ((size_t)4 << 20)

static size_t writable_in_children;

static Figures figures_of(const Budget *budget) {
    PoolCharge held = budget_charge(budget);
    size_t reserved = budget->reserved;
    size_t claimed =
        reserved == NO_CREDIT ? held.charged + budget->allowance : larger(reserved, held.charged);
    size_t untouched = container_untouched(&budget->container, held) + budget->renewing;
    const ForkShared *fork_shared = &budget->fork_shared;
    return (Figures){.claimed = claimed,
                     .untouched = smaller(untouched, held.charged) + claimed - held.charged,
                     .held = held.charged,
                     .overdrawn = excess_over(held.charged, budget->covered),
                     .inherited = fork_shared->inherited,
                     .shared_with_children = fork_shared->shared_with_children,
                     .writable = fork_shared->writable};
}

size_t membership_baseline(const Budget *budget) {
    size_t baseline = budget->baseline;
    return baseline == ALL_THAT_IS_LIVE ? budget->live(budget->owner) : baseline;
}

static void write_use(const Budget *budget) {
    account_write_use(excess_over(budget->charged, budget->live(budget->owner)),
                      membership_baseline(budget));
}

/* Subtracts `bytes` from a figure, stopping at 0, and returns how much it subtracted. */
static size_t lower(atomic_size_t *figure, size_t bytes) {
    size_t seen = *figure;
    while (bytes && !atomic_compare_exchange_weak(figure, &seen, excess_over(seen, bytes))) {
    }
    return smaller(seen, bytes);
}

static void write_if_changed(Budget *budget) {
    /* Frees of shared small blocks are not reported, so cap the shared figures at what is still
     * charged. */
    ForkShared *fork_shared = &budget->fork_shared;
    lower(&fork_shared->inherited, excess_over(fork_shared->inherited, budget->charged));
    lower(&fork_shared->shared_with_children,
          excess_over(fork_shared->shared_with_children, budget->charged));
    Figures figures = figures_of(budget);
    if (account_shows(&figures))
        return;
    account_write(&figures);
    if (budget->reserved == NO_CREDIT)
        write_use(budget);
}

void membership_publish(Budget *budget) {
    if (!budget->is_member)
        return;
    account_lock();
    write_if_changed(budget);
    account_unlock();
}

void membership_publish_settled(Budget *budget) {
    if (!budget->is_member)
        return;
    /* Under the account's lock, or a refund on another thread could publish a half-finished
     * charge. */
    account_lock();
    budget->reserved = NO_CREDIT;
    budget->renewing = 0;
    write_if_changed(budget);
    account_unlock();
}

bool membership_publish_use(Budget *budget) {
    if (!budget->is_member)
        return false;
    account_lock();
    write_use(budget);
    account_unlock();
    return ledger_own_slot();
}

/* With no shared limit, the group is all processes under the nearest cgroup that has a limit. */
static inferpool_status join_cgroup(const Cgroup *group, Limits limits) {
    char name[LEDGER_NAME_MAX];
    (void)snprintf(name, sizeof name, "cgroup-%" PRIx64,
                   cgroup_identity(group, limits.shared == NO_CEILING));
    return ledger_join(name);
}

static inferpool_status join(Budget *budget, Limits limits, const char *group) {
    if (!budget->is_member)
        return ledger_join("");
    if (!*group) {
        cgroup_locate(&budget->container.group);
        return join_cgroup(&budget->container.group, limits);
    }
    char name[LEDGER_NAME_MAX];
    (void)snprintf(name, sizeof name, "group-%s", group);
    return ledger_join(name);
}

static void warn_once(void) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&warned))
        print_line("%s; this process goes on alone, and may race others for the last room",
                   ledger_describe().text);
}

inferpool_status membership_choose(Budget *budget, Limits limits, const char *name) {
    budget->group_is_named = *name;
    budget->is_member = *name || limits.container || limits.spills || limits.shared != NO_CEILING;
    if (join(budget, limits, name) == INFERPOOL_OK)
        return INFERPOOL_OK;
    if (limits.shared != NO_CEILING)
        return fail(INFERPOOL_ERROR_CONFIG, "INFERPOOL_SHARED_LIMIT is set, but %s",
                    ledger_describe().text);
    warn_once();
    return INFERPOOL_OK;
}

void membership_follow_move(Budget *budget) {
    if (!budget->is_member || budget->group_is_named)
        return;
    if (join_cgroup(&budget->container.group, budget->limits) != INFERPOOL_OK)
        warn_once();
    membership_publish(budget);
}

void membership_prepare_fork(Budget *budget) {
    if (!budget->is_member)
        return;
    PoolCharge held = budget_charge(budget);
    if (budget->limits.container &&
        container_untouched(&budget->container, held) >= WORTH_COUNTING_FOR_A_CHILD) {
        Count count = container_count(held);
        container_accept(&budget->container, count, budget_charge(budget));
    }
    budget->allowance = 0;
}

void membership_share_with_child(Budget *budget, SharedBlocks blocks) {
    if (!budget->is_member)
        return;
    /* Pages that were never written count as untouched already, and a fork cannot copy them. */
    PoolCharge held = budget_charge(budget);
    size_t absent = budget->limits.container ? container_untouched(&budget->container, held) : 0;
    /* An estimate this small was not checked before the fork, so the pages may well be written by
     * now. */
    if (absent < WORTH_COUNTING_FOR_A_CHILD)
        absent = 0;
    budget->fork_shared.shared_with_children = blocks.bytes;
    budget->fork_shared.shared_with_children_freed = 0;
    writable_in_children = excess_over(blocks.writable, absent);
    membership_publish(budget);
}

void membership_before_fork(void) {
    account_lock();
    account_before_fork();
    ledger_before_fork();
}

void membership_after_fork(bool in_child) {
    footprint_note_fork();
    ledger_after_fork(in_child);
    if (in_child)
        account_after_fork_in_child();
    account_unlock();
}

void membership_inherit(Budget *budget) {
    ForkShared *fork_shared = &budget->fork_shared;
    fork_shared->inherited = atomic_exchange(&fork_shared->shared_with_children, 0);
    fork_shared->inherited_freed = 0;
    fork_shared->writable = writable_in_children;
    budget->baseline = ALL_THAT_IS_LIVE;
    membership_publish(budget);
}

void membership_note_shared_free(Budget *budget, SharedBlocks freed, size_t emptied,
                                 bool was_inherited) {
    ForkShared *fork_shared = &budget->fork_shared;
    fork_shared->shared_with_children_freed += freed.bytes;
    raise_to(&fork_shared->shared_with_children_freed, emptied);
    if (was_inherited) {
        fork_shared->inherited_freed += freed.bytes;
        raise_to(&fork_shared->inherited_freed, emptied);
        lower(&fork_shared->writable, freed.writable);
    }
}

void membership_refund(Budget *budget, size_t bytes) {
    ForkShared *fork_shared = &budget->fork_shared;
    /* Under the lock, or another thread could publish one change without the other. */
    account_lock();
    lower(&fork_shared->inherited, lower(&fork_shared->inherited_freed, bytes));
    lower(&fork_shared->shared_with_children,
          lower(&fork_shared->shared_with_children_freed, bytes));
    budget->charged -= bytes;
    write_if_changed(budget);
    account_unlock();
}
