#include "budget/container.h"

#include "base/bits.h"
#include "base/os.h"

#define MARGIN_SHARE 20
#define MARGIN_MIN ((size_t)16 << 20)
#define MARGIN_MAX ((size_t)512 << 20)

size_t container_margin(const Container *container) {
    return smaller(larger(container->room.limit / MARGIN_SHARE, MARGIN_MIN), MARGIN_MAX);
}

size_t container_headroom(const Container *container) {
    CgroupRoom room = container->room;
    return excess_over(room.limit, room.working_set + container_margin(container));
}

void container_look(Container *container, PoolCharge held) {
    CgroupRoom room = cgroup_tightest(&container->group);
    if (!room.unreadable) {
        container->room = room;
        container->charged_then = held.charged;
    }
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
