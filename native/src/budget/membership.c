#include "budget/membership.h"

#include "base/error.h"
#include "ledger/account.h"
#include "ledger/ledger.h"

#include <inttypes.h>
#include <stdio.h>

/* A child starts with its parent's count of untouched memory, and may never make one itself. */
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

/* Returns by how much. */
static size_t lower(atomic_size_t *figure, size_t bytes) {
    size_t seen = *figure;
    while (bytes && !atomic_compare_exchange_weak(figure, &seen, excess_over(seen, bytes))) {
    }
    return smaller(seen, bytes);
}

static void write_if_changed(Budget *budget) {
    /* Small blocks go without a word, and what has gone is not shared again. */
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
    /* Under the lock, or a refund could publish a charge from the middle of the request. */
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

/* With no size to share, the group is all who are under the container's limit. */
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
    budget->is_member = *name || limits.container || limits.shared != NO_CEILING;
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
    /* Pages that do not exist yet are owed as untouched, and cannot be copied. */
    PoolCharge held = budget_charge(budget);
    size_t absent = budget->limits.container ? container_untouched(&budget->container, held) : 0;
    /* So few were not counted for this fork, and may have been written since the last count. */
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
