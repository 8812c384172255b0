#include "budget/container.h"

#include "base/bits.h"
#include "base/os.h"
#include "inferpool.h"
#include "settings/units.h"

#include <stdlib.h>
#include <string.h>

#define MARGIN_SHARE 20
#define MARGIN_MIN ((size_t)16 << 20)
#define MARGIN_MAX ((size_t)512 << 20)
#define RAY_THRESHOLD 0.95

size_t container_margin_of(size_t limit) {
    return smaller(larger(limit / MARGIN_SHARE, MARGIN_MIN), MARGIN_MAX);
}

size_t container_margin(const Container *container) {
    return container_margin_of(container->room.limit);
}

static size_t headroom_of(CgroupRoom room) {
    return excess_over(room.limit, room.working_set + container_margin_of(room.limit));
}

size_t container_headroom(const Container *container) {
    return headroom_of(container->room);
}

/* In a worker of Ray's, the limit that matters is the share of memory at which Ray kills. */
static uint64_t lower_for_ray(uint64_t limit) {
    const char *given = getenv("RAY_memory_usage_threshold"),
               *poll = getenv("RAY_memory_monitor_refresh_ms");
    if (!getenv("RAY_RAYLET_PID") || (poll && strcmp(poll, "0") == 0))
        return limit;
    double share;
    if (!given || !parse_factor(given, &share) || share <= 0)
        share = RAY_THRESHOLD;
    return share < 1 && limit != INFERPOOL_NO_LIMIT ? (uint64_t)((double)limit * share) : limit;
}

void container_look(Container *container, size_t memory, PoolCharge held) {
    CgroupRoom room = cgroup_tightest(&container->group);
    Footprint all = memory == SIZE_MAX ? (Footprint){0} : footprint_read();
    if (room.unreadable || all.unreadable)
        return;
    room.limit = lower_for_ray(room.limit);
    CgroupRoom given = {.limit = memory, .working_set = all.bytes + all.doubtful};
    bool is_tighter = memory != SIZE_MAX && headroom_of(given) <= headroom_of(room);
    container->room = is_tighter ? given : room;
    container->doubtful = is_tighter ? all.doubtful : 0;
    container->footprint = all;
    container->load_headroom =
        smaller(excess_over(memory, given.working_set),
                excess_over(room.limit, excess_over(room.working_set, room.files_in_use)));
    container->charged_then = held.charged;
}

size_t container_untouched(const Container *container, PoolCharge held) {
    return smaller(held.charged, excess_over(held.ever_fresh, container->known_touched));
}

size_t container_unseen(const Container *container, PoolCharge held) {
    return larger(container_untouched(container, held),
                  excess_over(held.charged, container->charged_then));
}

Count container_count(PoolCharge held) {
    Count count = {.held = held, .started_ns = os_now_ns()};
    count.worked = process_pages_within(held.overlap, held.owner, &count.pages);
    return count;
}

void container_accept(Container *container, Count count, PoolCharge now) {
    container->counted_ns = os_now_ns();
    container->count_took_ns = container->counted_ns - count.started_ns;
    /* Memory that the pool took during the count may be among the pages found, so it is
     * deducted. */
    size_t taken_since = excess_over(now.ever_fresh, count.held.ever_fresh);
    size_t touched = excess_over(count.pages.resident, taken_since);
    size_t known = excess_over(count.held.ever_fresh, excess_over(count.held.charged, touched));
    known = count.worked ? known : container->known_touched;
    container->count_is_news =
        known != container->known_touched || count.held.ever_fresh != container->fresh_when_counted;
    container->known_touched = known;
    container->fresh_when_counted = count.held.ever_fresh;
}
