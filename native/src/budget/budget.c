#include "budget/budget.h"

#include "budget/ledger.h"

#include <stdio.h>

/* The pool grows by this much at most between two looks at the container. */
#define ALLOWANCE ((size_t)4 << 20)

void budget_init(Budget *budget, Overlap overlap, LiveReader live, const void *owner) {
    mutex_init_spinning(&budget->lock);
    budget->ceiling = budget->covered = NO_CEILING;
    budget->overlap = overlap;
    budget->live = live;
    budget->shared_limit = NO_CEILING;
    budget->standing = ALL_THAT_IS_LIVE;
    budget->owner = owner;
}

void budget_lock(Budget *budget) {
    mutex_lock(&budget->lock, LOCK_BUDGET);
}

void budget_unlock(Budget *budget) {
    mutex_unlock(&budget->lock, LOCK_BUDGET);
}

static Holdings holdings(const Budget *budget) {
    /* In this order a refund under way counts twice, rather than not at all. */
    size_t charged = budget->charged;
    return (Holdings){charged, charged + budget->released, budget->overlap, budget->owner};
}

static void cover_up_to(Budget *budget, size_t bytes) {
    budget->covered = bytes;
    if (budget->follows_container)
        budget->ceiling = bytes;
}

static size_t room_at_hand(const Budget *budget) {
    if (budget->follows_container)
        return budget_excess(budget) ? 0 : budget->allowance;
    return excess_over(budget->ceiling, budget->charged);
}

Credit budget_open(Budget *budget) {
    if (!atomic_load_explicit(&budget->limited, memory_order_relaxed))
        return (Credit){.left = NO_CEILING};
    budget_lock(budget);
    if (budget->covered != NO_CEILING && budget->charged <= budget->covered)
        cover_up_to(budget, NO_CEILING);
    return (Credit){.left = room_at_hand(budget), .locked = true};
}

void budget_close(Budget *budget, const Credit *credit) {
    if (!credit->locked)
        return;
    budget->allowance = credit->overdrawn ? 0 : smaller(credit->left, ALLOWANCE);
    budget_unlock(budget);
}

static size_t room_for(Budget *budget, Need need) {
    if (!budget->follows_container || budget_excess(budget))
        return room_at_hand(budget);
    size_t room = container_room(&budget->container, holdings(budget), need.wanted, need.least);
    return smaller(room, need.wanted + ALLOWANCE);
}

bool budget_acquire(Budget *budget, Credit *credit, Policy policy) {
    credit->left = room_for(budget, credit->need);
    credit->last_offer = true;
    if (policy == POLICY_REFUSE)
        return credit->left >= credit->need.least && !budget_excess(budget);
    /* Before the heap spends it, so that resident bytes are never seen past the ceiling. */
    cover_up_to(budget, smaller(budget->covered, budget->charged + credit->left));
    credit->overdrawn = true;
    return true;
}

bool budget_confirm_excess(Budget *budget) {
    if (budget->follows_container && budget_excess(budget) &&
        container_room(&budget->container, holdings(budget), 1, 1))
        cover_up_to(budget, NO_CEILING);
    return budget_excess(budget);
}

bool budget_spend(Budget *budget, Credit *credit, size_t bytes) {
    if (bytes > credit->left && !credit->overdrawn)
        return false;
    credit->left = excess_over(credit->left, bytes);
    budget->charged += bytes;
    raise_to(&budget->peak_resident, budget_resident(budget));
    return true;
}

void budget_refund(Budget *budget, size_t bytes) {
    budget->released += bytes;
    budget->charged -= bytes;
}

void budget_renew(Budget *budget, size_t bytes) {
    budget->released += bytes;
}

void budget_set_ceiling(Budget *budget, size_t size, bool follows_container) {
    bool stays_overdrawn = budget->charged > budget->covered;
    size_t covered = stays_overdrawn ? budget->covered : NO_CEILING;
    budget->follows_container = follows_container;
    budget->limited = follows_container || size != NO_CEILING;
    budget->ceiling = size;
    budget->allowance = 0;
    cover_up_to(budget, follows_container ? covered : larger(covered, size));
    if (follows_container)
        container_locate(&budget->container, holdings(budget));
}

size_t budget_limit(const Budget *budget) {
    return budget->follows_container ? budget->container.room.limit : budget->ceiling;
}

CeilingText budget_describe(const Budget *budget) {
    CeilingText ceiling;
    CgroupRoom room = budget->container.room;
    if (budget->follows_container)
        (void)snprintf(ceiling.text, sizeof ceiling.text, "auto, and the container uses %s of %s",
                       format_size(room.working_set).text, format_size(room.limit).text);
    else
        (void)snprintf(ceiling.text, sizeof ceiling.text, "%s",
                       budget->limited ? format_size(budget->ceiling).text : "none");
    return ceiling;
}

static size_t standing_of(const Budget *budget) {
    size_t standing = budget->standing;
    return standing == ALL_THAT_IS_LIVE ? budget->live(budget->owner) : standing;
}

void budget_set_standing(Budget *budget, size_t bytes) {
    budget->standing = bytes;
    LedgerSlot *slot = ledger_own_slot();
    if (slot)
        slot->account.standing = standing_of(budget);
}

RequestRoom budget_request_room(Budget *budget) {
    RequestRoom room = {NO_CEILING, budget->shared_limit};
    budget_lock(budget);
    size_t standing = standing_of(budget);
    if (budget->follows_container)
        room.group = smaller(room.group, budget->charged + container_room(&budget->container,
                                                                          holdings(budget), 1, 1));
    else if (budget->ceiling != NO_CEILING)
        room.own = excess_over(budget->ceiling, standing);
    budget_unlock(budget);
    for (LedgerMember member = {0}; ledger_next(&member);)
        standing += member.is_self ? 0 : member.slot->account.standing;
    if (room.group != NO_CEILING)
        room.group = excess_over(room.group, standing);
    return room;
}
