#include "budget/watch.h"

#include "base/os.h"
#include "budget/budget.h"
#include "budget/membership.h"
#include "budget/notices.h"
#include "budget/room.h"

/* Counting pages in the background takes at most a 200th of the time. */
#define COUNTING_SHARE 200
#define GAP_AFTER_GROWTH (100 * MILLISECOND)
#define GAP_AT_REST SECOND
#define GAP_WHILE_WAITING (250 * MILLISECOND)
#define WORTH_COUNTING ((size_t)256 << 10)
/* With this much untouched memory the release thread keeps counting, since the program can write it
 * with no call to the pool. */
#define WORTH_WATCHING ((size_t)8 << 20)
#define WORTH_SCANNING ((size_t)8 << 20)

static size_t untouched(const Budget *budget) {
    return container_untouched(&budget->container, budget_charge(budget));
}

/* Counts the pool's resident pages without the budget's lock, since that takes long in a large
 * pool. */
static void count(Budget *budget) {
    Count found = container_count(budget_charge(budget));
    budget_lock(budget);
    room_accept_count(budget, found);
    budget_unlock(budget);
}

bool watch_is_tight(Budget *budget) {
    budget_lock(budget);
    const Container *container = &budget->container;
    Room room = room_measure(budget, (Need){0, 0});
    bool tight = room.totals.claimed > budget->limits.shared;
    /* Only this pool's untouched bytes count here. Siblings that need room for theirs will ask. */
    size_t confirmed =
        container->fresh_when_counted == budget_charge(budget).ever_fresh ? untouched(budget) : 0;
    if (budget->limits.container)
        tight |= container_headroom(container) < container_margin(container) + confirmed;
    budget_unlock(budget);
    return tight;
}

static uint64_t next_count(Budget *budget) {
    budget_lock(budget);
    const Container *container = &budget->container;
    size_t grown = excess_over(budget_charge(budget).ever_fresh, container->fresh_when_counted);
    bool may_change = container->count_is_news || (budget->is_member && totals_read().members > 1);
    uint64_t gap = NEVER;
    if (grown >= WORTH_COUNTING)
        gap = GAP_AFTER_GROWTH;
    else if (may_change && untouched(budget) >= WORTH_WATCHING)
        gap = GAP_AT_REST;
    uint64_t due = gap == NEVER ? NEVER
                                : container->counted_ns +
                                      larger(gap, container->count_took_ns * COUNTING_SHARE);
    budget_unlock(budget);
    return due;
}

/* Scans without the budget's lock, since that takes milliseconds for each process. */
static void scan_if(Budget *budget, bool (*is_wanted)(void)) {
    budget_lock(budget);
    bool scans = budget->limits.memory != NO_CEILING && is_wanted();
    budget_unlock(budget);
    if (!scans)
        return;
    Scan *scan = footprint_scan();
    budget_lock(budget);
    footprint_accept(scan);
    budget_unlock(budget);
}

void watch_before_growth(Budget *budget, size_t bytes) {
    if (bytes >= WORTH_SCANNING && budget->is_member)
        scan_if(budget, footprint_is_stale);
}

void watch_while_waiting(Budget *budget) {
    static _Atomic uint64_t next_ns;
    uint64_t now = os_now_ns(), due = next_ns;
    /* One of the threads that wait is enough. */
    if (now >= due && atomic_compare_exchange_strong(&next_ns, &due, now + GAP_WHILE_WAITING))
        scan_if(budget, footprint_is_stale);
}

uint64_t watch_refresh(Budget *budget, uint64_t now) {
    membership_publish_use(budget);
    if (!budget->limits.container)
        return NEVER;
    scan_if(budget, footprint_is_due);
    if (now >= next_count(budget))
        count(budget);
    return next_count(budget);
}

void watch_note_rest(Budget *budget) {
    budget_lock(budget);
    notice_idle_excess(budget);
    budget_unlock(budget);
    watch_yield(budget, false);
}

size_t watch_yield(Budget *budget, bool recount) {
    size_t before = untouched(budget);
    if (recount && budget->limits.container &&
        before + budget->fork_shared.writable >= WORTH_COUNTING)
        count(budget);
    budget_lock(budget);
    size_t gained = atomic_exchange(&budget->allowance, 0);
    membership_publish(budget);
    budget_unlock(budget);
    return gained + (budget->limits.container ? excess_over(before, untouched(budget)) : 0);
}
