#include "budget/room.h"

#include "base/os.h"
#include "budget/membership.h"
#include "ledger/ledger.h"
#include "ledger/siblings.h"

/* The allowance is how far the pool may grow between two measurements of the room. */
#define ALLOWANCE_MIN ((size_t)4 << 20)
#define ALLOWANCE_MAX ((size_t)16 << 20)
#define ALLOWANCES_IN_MARGIN 16
/* In a group, an allowance is at most a 16th of the spare room, so that many members do not use it
 * up. */
#define ALLOWANCE_SHARE 16
/* Counting pages for room that is wanted but not needed takes at most a 50th of the time. */
#define COUNTING_SHARE 50
/* Room is kept for every child's copies of shared pages if that takes at most a quarter of it. */
#define ALL_COPIES_SHARE 4
/* Otherwise a child keeps room for its own copies, but leaves itself at least an eighth. */
#define UNRESERVED_SHARE 8
/* Doubt about the group's footprint is not worth a scan below a 128th of INFERPOOL_MEMORY. */
#define DOUBT_SHARE 128
#define MOVE_POLL (100 * MILLISECOND)
#define MOST_BIDS 32

void room_accept_count(Budget *budget, Count count) {
    container_accept(&budget->container, count, budget_charge(budget));
    ForkShared *fork_shared = &budget->fork_shared;
    if (count.worked)
        fork_shared->writable = smaller(fork_shared->writable, count.pages.shared);
    membership_publish(budget);
}

/* The room to keep in case pages that a fork shares are written, and so copied. Most programs never
 * write them, so little is kept where it would cost much, and none if not all the copies could
 * fit. */
static size_t room_for_copies(const Totals *totals, size_t free) {
    size_t if_emptied = free + totals->unshared;
    if (totals->copies > if_emptied)
        return 0;
    if (totals->copies <= if_emptied / ALL_COPIES_SHARE)
        return totals->copies;
    return smaller(totals->own_copies, if_emptied - if_emptied / UNRESERVED_SHARE);
}

static Totals read_totals(const Budget *budget) {
    return budget->is_member ? totals_read() : (Totals){0};
}

static void show_container(const Budget *budget) {
    if (!budget->stats_page)
        return;
    page_store(&budget->stats_page->limit, budget_limit(budget));
    page_store(&budget->stats_page->footprint, budget->container.footprint.bytes);
    page_store(&budget->stats_page->footprint_ns, budget->measured_ns);
}

/* Reads the container and fills in `room`. Returns the room that there would be if none of this
 * pool's memory were untouched. */
static size_t look_at_container(Budget *budget, Room *room) {
    Container *container = &budget->container;
    PoolCharge held = budget_charge(budget);
    /* Siblings' untouched bytes are read both before and after the container, and the larger figure
     * is used: they may write or release pages in between. */
    size_t others = read_totals(budget).others_untouched;
    container_look(container, budget->limits.memory, held);
    show_container(budget);
    room->totals = read_totals(budget);
    others = larger(others, room->totals.others_untouched);
    size_t headroom = container_headroom(container), own = container_unseen(container, held);
    size_t copies = room_for_copies(&room->totals, excess_over(headroom, others + own));
    room->bytes = excess_over(headroom, others + copies + own);
    room->overcommitted = excess_over(others + own, headroom);

    size_t pooled =
        room->totals.members ? room->totals.resident + room->totals.overdrawn : held.charged;
    size_t outside = excess_over(container->room.working_set, container->doubtful + pooled);
    budget->container_for_pools =
        excess_over(container->room.limit, container_margin(container) + outside + copies);
    if (budget->is_loading && budget->baseline == ALL_THAT_IS_LIVE) {
        headroom = container->load_headroom;
        room->bytes = excess_over(headroom, others + own);
    }
    return excess_over(headroom, others);
}

static bool might_gain_by_a_scan(const Budget *budget) {
    size_t memory = budget->limits.memory;
    return memory != NO_CEILING &&
           (budget->container.footprint.doubtful > memory / DOUBT_SHARE || footprint_is_stale());
}

static void measure_container(Budget *budget, Need need, Room *room) {
    const Container *container = &budget->container;
    size_t possible = look_at_container(budget, room);
    if (room->bytes < need.least && might_gain_by_a_scan(budget)) {
        footprint_accept(footprint_scan());
        possible = look_at_container(budget, room);
    }
    /* Counting takes time in proportion to the pool, so it waits until the answer matters. */
    bool is_due = os_now_ns() >= container->counted_ns + container->count_took_ns * COUNTING_SHARE;
    bool matters = room->bytes < need.least
                       ? possible >= need.least
                       : room->bytes < smaller(need.wanted, possible) && is_due;
    if (!matters)
        return;
    /* Count first and read the container second. A page that is written in between then counts
     * twice, rather than not at all. */
    room_accept_count(budget, container_count(budget_charge(budget)));
    look_at_container(budget, room);
}

static Room measure(Budget *budget, Need need) {
    Room room = {.bytes = NO_CEILING};
    if (budget->limits.container)
        measure_container(budget, need, &room);
    else
        room.totals = read_totals(budget);
    if (budget->limits.shared == NO_CEILING)
        return room;
    /* A process with no slot in the ledger gets no room, since siblings would not see it grow. */
    size_t left = room.totals.members ? excess_over(budget->limits.shared, room.totals.claimed) : 0;
    room.bytes = smaller(room.bytes, left);
    return room;
}

static Room measure_live_members(Budget *budget, Need need) {
    Room room = measure(budget, need);
    bool is_short = room.bytes < need.wanted || room.overcommitted;
    return is_short && room.totals.members && totals_drop_dead_members() ? measure(budget, need)
                                                                         : room;
}

static void catch_up(Budget *budget) {
    uint64_t now = os_now_ns();
    /* With only a shared limit, checking for a move to another cgroup would be most of the cost, so
     * it is done every 100 ms at most. */
    bool may_have_moved =
        budget->limits.container || now / MOVE_POLL != budget->measured_ns / MOVE_POLL;
    budget->measured_ns = now;
    if (may_have_moved && cgroup_follow(&budget->container.group))
        membership_follow_move(budget);
    if (budget->is_member)
        ledger_verify();
    membership_publish(budget);
}

Room room_measure(Budget *budget, Need need) {
    catch_up(budget);
    return measure_live_members(budget, need);
}

static void claim(Budget *budget, size_t bytes) {
    budget->reserved = budget->charged + bytes;
    membership_publish(budget);
}

static size_t full_allowance(const Budget *budget) {
    size_t margin = budget->limits.container ? container_margin(&budget->container) : 0;
    return smaller(larger(margin / ALLOWANCES_IN_MARGIN, ALLOWANCE_MIN), ALLOWANCE_MAX);
}

static size_t share_of(Budget *budget, Need need, size_t room, size_t members) {
    size_t spare = excess_over(room, need.wanted) / (members > 1 ? ALLOWANCE_SHARE : 1);
    budget->most_allowance = smaller(spare, full_allowance(budget));
    return smaller(room, need.wanted + budget->most_allowance);
}

size_t room_reserve(Budget *budget, Need need, bool in_part) {
    if (!budget->is_member)
        return share_of(budget, need, room_measure(budget, need).bytes, 1);
    for (int bids = 0; bids < MOST_BIDS; bids++) {
        budget->reserved = budget->charged;
        catch_up(budget);
        siblings_bid(need.wanted + ALLOWANCE_MAX);
        Room room = measure_live_members(budget, need);
        size_t certain = excess_over(room.bytes, room.totals.others_bids);
        if (certain < need.least && room.bytes >= need.least) {
            siblings_settle_bids();
            continue;
        }
        size_t share = share_of(budget, need, certain, room.totals.members);
        bool takes = share >= need.least || in_part;
        claim(budget, takes ? share : 0);
        if (siblings_end_bid() || !takes)
            return share;
    }
    claim(budget, 0);
    return 0;
}
