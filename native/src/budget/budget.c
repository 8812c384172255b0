#include "budget/budget.h"

#include "base/machine.h"
#include "base/os.h"
#include "budget/membership.h"
#include "budget/notices.h"
#include "budget/room.h"
#include "ledger/account.h"
#include "ledger/ledger.h"
#include "ledger/siblings.h"

#include <stdio.h>
#include <string.h>

/* The longest that one allocation waits for siblings: once for spare frames, and once for any
 * room. */
#define ASKING_TIMEOUT SECOND
/* Unwritten memory of less than this is not tracked: the container's margin covers it. */
#define UNTOUCHED_MIN ((size_t)8 << 20)
#define CHECKED_REUSE_MIN ((size_t)1 << 20)
#define OVERCOMMIT_POLL (5 * MILLISECOND)
#define RESIZE_POLL (250 * MILLISECOND)
#define REQUEST_ROOM_GAP (100 * MILLISECOND)

void budget_init(Budget *budget, Overlap overlap, LiveReader live, const void *owner) {
    mutex_init_spinning(&budget->lock);
    budget->ceiling = budget->covered = NO_CEILING;
    budget->limits = NO_LIMITS;
    budget->reserved = NO_CREDIT;
    budget->baseline = ALL_THAT_IS_LIVE;
    budget->overlap = overlap;
    budget->live = live;
    budget->owner = owner;
}

void budget_lock(Budget *budget) {
    mutex_lock(&budget->lock, LOCK_BUDGET);
}

void budget_unlock(Budget *budget) {
    mutex_unlock(&budget->lock, LOCK_BUDGET);
}

static void cover_up_to(Budget *budget, size_t bytes) {
    budget->covered = bytes;
    budget->ceiling = smaller(budget->limits.own, budget_is_shared(budget) ? bytes : NO_CEILING);
    budget_show(budget);
}

static void put_limits_in_force(Budget *budget) {
    bool stays_overdrawn = budget->charged > budget->covered;
    size_t covered = stays_overdrawn ? budget->covered : NO_CEILING;
    budget->allowance = budget->most_allowance = budget->measured_ns = 0;
    cover_up_to(budget, budget_is_shared(budget) ? covered : larger(covered, budget->limits.own));
}

static void resize(size_t *limit, double share, uint64_t whole) {
    if (share > 0)
        *limit = ((size_t)(2 * share * (double)whole) + 1) / 2;
}

/* Works out anew the limits that are percentages, if the container's size has changed. */
static void follow_resize(Budget *budget) {
    Limits *limits = &budget->limits;
    Shares shares = limits->shares;
    bool has_share = shares.own + shares.shared + shares.memory > 0;
    if (!has_share || os_now_ns() < budget->resize_checked_ns + RESIZE_POLL)
        return;
    budget->resize_checked_ns = os_now_ns();
    if (cgroup_follow(&budget->container.group))
        membership_follow_move(budget);
    uint64_t whole = cgroup_size(&budget->container.group);
    if (!whole || whole == budget->container_size)
        return;
    budget->container_size = whole;
    resize(&limits->own, shares.own, whole);
    resize(&limits->shared, shares.shared, whole);
    resize(&limits->memory, shares.memory, whole);
    put_limits_in_force(budget);
    budget_show_limits(budget);
}

static size_t under_ceiling(const Budget *budget) {
    return excess_over(budget->ceiling, budget->charged);
}

static size_t take_room_at_hand(Budget *budget) {
    if (budget->covered != NO_CEILING && budget->charged <= budget->covered)
        cover_up_to(budget, NO_CEILING);
    if (!budget_is_shared(budget))
        return under_ceiling(budget);
    if (budget->is_member)
        budget->reserved = budget->charged + budget->allowance;
    return smaller(under_ceiling(budget), budget->allowance);
}

Credit budget_open(Budget *budget) {
    if (!atomic_load_explicit(&budget->limited, memory_order_relaxed))
        return (Credit){.left = NO_CEILING};
    budget_lock(budget);
    follow_resize(budget);
    return (Credit){.left = take_room_at_hand(budget), .locked = true};
}

static void settle(Budget *budget, const Credit *credit) {
    size_t allowance = credit->overdrawn ? 0 : smaller(credit->left, budget->most_allowance);
    /* Only a process with a release thread keeps an allowance, since siblings could not get it back
     * from any other. */
    if (budget->is_member)
        allowance = account_is_listening()
                        ? smaller(allowance, excess_over(budget->reserved, budget->charged))
                        : 0;
    if (allowance != budget->allowance)
        budget->allowance = allowance;
    membership_publish_settled(budget);
}

void budget_close(Budget *budget, const Credit *credit) {
    if (!credit->locked) {
        membership_publish(budget);
        return;
    }
    settle(budget, credit);
    budget_unlock(budget);
}

static size_t room_for(Budget *budget, Need need, bool in_part) {
    size_t most = under_ceiling(budget);
    if (!budget_is_shared(budget) || !most || (most < need.least && !in_part))
        return most;
    Need within = {smaller(need.wanted, most), smaller(need.least, most)};
    return smaller(room_reserve(budget, within, in_part), most);
}

bool budget_acquire(Budget *budget, Credit *credit, Policy policy) {
    credit->left = room_for(budget, credit->need, policy == POLICY_OVERDRAW);
    credit->last_offer = true;
    if (policy == POLICY_REFUSE)
        return credit->left >= credit->need.least && !budget_excess(budget);
    /* Marks where the overdraft begins before the heap spends it, so that `resident_bytes` is never
     * seen past the limit. */
    cover_up_to(budget, smaller(budget->covered, budget->charged + credit->left));
    credit->overdrawn = true;
    return true;
}

void budget_offer(Budget *budget, Credit *credit, size_t bytes) {
    credit->left = room_for(budget, (Need){bytes, 0}, true);
}

/* Lets go of the budget's lock while it waits, since a sibling may be asking this process at the
 * same time. */
static bool ask_unlocked(Budget *budget, Credit *credit, size_t bytes, bool is_pressing,
                         uint64_t deadline_ns) {
    budget_close(budget, &(Credit){.locked = true});
    bool gained = siblings_ask(bytes, is_pressing, deadline_ns);
    budget_lock(budget);
    credit->left = take_room_at_hand(budget);
    credit->last_offer = false;
    return gained;
}

/* `lacking` is the least that would help, and `wanted` what to ask for. */
static bool ask(Budget *budget, Credit *credit, size_t lacking, size_t wanted) {
    if (!budget->is_member || !budget_is_shared(budget) || credit->asked_in_vain)
        return false;
    Totals totals = totals_read();
    if (lacking > totals.others_claimed + (budget->limits.container ? totals.others_untouched : 0))
        return false;
    if (!credit->asks_until_ns)
        credit->asks_until_ns = os_now_ns() + ASKING_TIMEOUT;
    bool gained = ask_unlocked(budget, credit, wanted, true, credit->asks_until_ns);
    /* A third process may take the room that was given up, so keep asking while that yields any. */
    credit->asked_in_vain = !gained || os_now_ns() >= credit->asks_until_ns;
    return true;
}

static bool is_overdrawn_on_others(const Budget *budget) {
    return budget_excess(budget) && budget_is_shared(budget) &&
           budget->charged <= budget->limits.own;
}

bool budget_ask_siblings(Budget *budget, Credit *credit) {
    if (budget_excess(budget))
        return is_overdrawn_on_others(budget) && ask(budget, credit, 1, budget_excess(budget) + 1);
    Need need = credit->need;
    return need.least <= under_ceiling(budget) &&
           ask(budget, credit, larger(excess_over(need.least, credit->left), 1),
               excess_over(need.wanted, credit->left));
}

bool budget_ask_for_spare_frames(Budget *budget, Credit *credit) {
    Need need = credit->need;
    if (!budget->is_member || !budget_is_shared(budget) || credit->asked_for_frames ||
        need.wanted <= credit->left || need.wanted > under_ceiling(budget) || budget_excess(budget))
        return false;
    size_t lacking = need.wanted - credit->left;
    if (totals_read().others_cached < larger(lacking, machine.frame))
        return false;
    credit->asked_for_frames = true;
    ask_unlocked(budget, credit, lacking, false, os_now_ns() + ASKING_TIMEOUT);
    return true;
}

bool budget_confirm_excess(Budget *budget) {
    if (is_overdrawn_on_others(budget) && room_measure(budget, (Need){1, 1}).bytes)
        cover_up_to(budget, NO_CEILING);
    return budget_excess(budget);
}

size_t budget_checks_reuse_from(const Budget *budget) {
    bool doubtful = budget->limits.container &&
                    container_untouched(&budget->container, budget_charge(budget)) >= UNTOUCHED_MIN;
    return doubtful ? CHECKED_REUSE_MIN : SIZE_MAX;
}

bool budget_is_overcommitted(Budget *budget) {
    return os_now_ns() >= budget->measured_ns + OVERCOMMIT_POLL &&
           room_measure(budget, (Need){1, 0}).overcommitted;
}

void budget_show(const Budget *budget) {
    StatsPage *stats_page = budget->stats_page;
    /* Repeat until the copy is current: the two heaps have different locks, so another thread may
     * have stored an older figure. */
    for (size_t shown = NO_CEILING, charged; stats_page && (charged = budget->charged) != shown;) {
        page_store(&stats_page->overdrawn, excess_over(charged, budget->covered));
        stats_page->charged = shown = charged;
    }
}

bool budget_spend(Budget *budget, Credit *credit, size_t bytes) {
    if (bytes > credit->left && !credit->overdrawn)
        return false;
    credit->left = excess_over(credit->left, bytes);
    budget->charged += bytes;
    budget_show(budget);
    raise_to(&budget->peak_resident, budget_resident(budget));
    return true;
}

void budget_refund(Budget *budget, size_t bytes) {
    budget->released += bytes;
    if (budget->is_member) {
        membership_refund(budget, bytes);
    } else {
        budget->charged -= bytes;
        /* The process may have joined a group since the test above. */
        membership_publish(budget);
    }
    budget_show(budget);
}

void budget_will_renew(Budget *budget, size_t bytes) {
    if (budget->reserved == NO_CREDIT)
        return;
    budget->renewing += bytes;
    membership_publish(budget);
}

void budget_renew(Budget *budget, size_t bytes) {
    budget->released += bytes;
}

void budget_set_limits(Budget *budget, Limits limits) {
    budget->limits = limits;
    budget->is_shared = limits.container || limits.shared != NO_CEILING;
    budget->spills = limits.spills;
    put_limits_in_force(budget);
    budget->container_size = budget->resize_checked_ns = 0;
    follow_resize(budget);
    budget->limited = budget_is_shared(budget) || limits.own != NO_CEILING;
    membership_publish(budget);
    if (limits.container) {
        cgroup_locate(&budget->container.group);
        container_look(&budget->container, budget->limits.memory, budget_charge(budget));
        notice_missing_limit(budget);
        notice_idle_excess(budget);
    }
}

void budget_enter_child(Budget *budget) {
    membership_inherit(budget);
    if (budget->limits.shared == NO_CEILING)
        return;
    Totals totals = totals_read();
    size_t excess = excess_over(totals.resident, budget->limits.shared);
    if (excess && !(totals_drop_dead_members() && totals_read().resident <= budget->limits.shared))
        cover_up_to(budget, excess_over(budget_resident(budget), excess));
    membership_publish(budget);
}

void budget_show_limits(const Budget *budget) {
    StatsPage *stats_page = budget->stats_page;
    if (!stats_page)
        return;
    page_store(&stats_page->limit, budget_limit(budget));
    page_store(&stats_page->shared_limit, budget->limits.shared);
    page_store(&stats_page->memory, budget->limits.memory);
}

typedef struct Clause {
    char text[160];
} Clause;

static Clause describe_container(const Budget *budget) {
    Clause clause = {""};
    const Container *container = &budget->container;
    SizeText used = format_size(container->room.working_set);
    SizeText limit = format_size(container->room.limit);
    if (budget->limits.memory == NO_CEILING)
        (void)snprintf(clause.text, sizeof clause.text,
                       "INFERPOOL_LIMIT is auto, and the container uses %s of %s", used.text,
                       limit.text);
    else if (container->room.limit == budget->limits.memory)
        (void)snprintf(clause.text, sizeof clause.text,
                       "INFERPOOL_MEMORY is %s, and the service uses %s", limit.text, used.text);
    else
        (void)snprintf(clause.text, sizeof clause.text,
                       "INFERPOOL_MEMORY is %s, but the container uses %s of %s",
                       format_size(budget->limits.memory).text, used.text, limit.text);
    size_t length = strlen(clause.text);
    (void)snprintf(clause.text + length, sizeof clause.text - length, " (%s is kept as a margin)",
                   format_size(container_margin(container)).text);
    return clause;
}

static Clause describe_size(const char *variable, size_t bytes) {
    Clause clause;
    (void)snprintf(clause.text, sizeof clause.text, "%s is %s", variable,
                   bytes == NO_CEILING ? "none" : format_size(bytes).text);
    return clause;
}

static void append(CeilingText *ceiling, const char *joint, const char *clause) {
    size_t used = strlen(ceiling->text);
    (void)snprintf(ceiling->text + used, sizeof ceiling->text - used, "%s%s", used ? joint : "",
                   clause);
}

static Clause describe_siblings(const Budget *budget) {
    Clause others = {""}, unwritten = {""};
    Totals totals = budget->is_member && budget_is_shared(budget) ? totals_read() : (Totals){0};
    if (budget->limits.container && totals.others_untouched + totals.copies)
        (void)snprintf(unwritten.text, sizeof unwritten.text, ", with %s yet to be written",
                       format_size(totals.others_untouched + totals.copies).text);
    if (totals.members > 1)
        (void)snprintf(others.text, sizeof others.text, "; %zu other %s %s%.60s",
                       totals.members - 1, totals.members == 2 ? "process holds" : "processes hold",
                       format_size(totals.others_claimed).text, unwritten.text);
    return others;
}

CeilingText budget_describe(const Budget *budget) {
    CeilingText ceiling = {""};
    Limits limits = budget->limits;
    bool shares = limits.shared != NO_CEILING;
    notice_idle_excess(budget);
    if (limits.own != NO_CEILING || !budget_is_shared(budget))
        append(&ceiling, "; ", describe_size("INFERPOOL_LIMIT", limits.own).text);
    if (limits.container)
        append(&ceiling, "; ", describe_container(budget).text);
    if (shares)
        append(&ceiling, "; ", describe_size("INFERPOOL_SHARED_LIMIT", limits.shared).text);
    if (shares && !ledger_own_slot())
        append(&ceiling, ", but ", ledger_describe().text);
    else
        append(&ceiling, "", describe_siblings(budget).text);
    return ceiling;
}

void budget_set_baseline(Budget *budget, size_t bytes) {
    budget->baseline = bytes;
    if (bytes != ALL_THAT_IS_LIVE && budget->is_loading)
        budget->is_loading = false;
    membership_publish_use(budget);
}

RequestRoom budget_request_room(Budget *budget) {
    budget_lock(budget);
    follow_resize(budget);
    Limits limits = budget->limits;
    if (budget_is_shared(budget) && os_now_ns() >= budget->measured_ns + REQUEST_ROOM_GAP) {
        if (budget->is_member && ledger_verify())
            totals_drop_dead_members();
        room_measure(budget, (Need){0, 0});
    }
    size_t together =
        smaller(limits.shared, limits.container ? budget->container_for_pools : NO_CEILING);
    budget_unlock(budget);
    size_t own = membership_baseline(budget);
    size_t all =
        together != NO_CEILING && membership_publish_use(budget) ? totals_read().baseline : own;
    return (RequestRoom){limits.own == NO_CEILING ? NO_CEILING : excess_over(limits.own, own),
                         together == NO_CEILING ? NO_CEILING : excess_over(together, all)};
}
