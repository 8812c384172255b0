#include "budget/container.h"

#include "base/bits.h"
#include "base/os.h"

/* The pool stays this far under the container's limit, for what others allocate meanwhile. */
#define MARGIN_SHARE 20
#define MARGIN_MIN ((size_t)16 << 20)
#define MARGIN_MAX ((size_t)512 << 20)
/* Counting pages for a mere wish takes one part in this many of the time at most. */
#define COUNTING_SHARE 50

static size_t margin_of(CgroupRoom room) {
    return smaller(larger(room.limit / MARGIN_SHARE, MARGIN_MIN), MARGIN_MAX);
}

static size_t headroom_of(CgroupRoom room) {
    return excess_over(room.limit, room.working_set + margin_of(room));
}

bool container_is_tight(const Cgroup *group) {
    CgroupRoom room = cgroup_tightest(group);
    return headroom_of(room) < margin_of(room);
}

static void look(Container *container, Holdings held) {
    CgroupRoom room = cgroup_tightest(&container->group);
    if (!room.unreadable) {
        container->room = room;
        container->charged_then = held.charged;
    }
}

void container_locate(Container *container, Holdings held) {
    cgroup_locate(&container->group);
    look(container, held);
}

/* The kernel charges a page only when it is written, so what the pool has handed out and nobody
 * has written is still to come. This is an upper bound on that. */
static size_t untouched(const Container *container, Holdings held) {
    size_t since_last_look = excess_over(held.charged, container->charged_then);
    size_t uncounted = excess_over(held.ever_fresh, container->known_touched);
    return larger(smaller(held.charged, uncounted), since_last_look);
}

static void count_touched(Container *container, Holdings held) {
    uint64_t started = os_now_ns();
    size_t resident;
    if (process_resident_within(held.overlap, held.owner, &resident))
        container->known_touched =
            excess_over(held.ever_fresh, excess_over(held.charged, resident));
    container->next_count_ns = started + (os_now_ns() - started) * COUNTING_SHARE;
}

static size_t certain_room(const Container *container, Holdings held) {
    return excess_over(headroom_of(container->room), untouched(container, held));
}

size_t container_room(Container *container, Holdings held, size_t wanted, size_t least) {
    look(container, held);
    size_t certain = certain_room(container, held), possible = headroom_of(container->room);
    /* Counting takes time in proportion to the pool, so it waits until the answer matters. */
    bool matters = certain < least ? possible >= least
                                   : certain < smaller(wanted, possible) &&
                                         os_now_ns() >= container->next_count_ns;
    if (!matters)
        return certain;
    /* In this order a page that is touched meanwhile counts twice, rather than not at all. */
    count_touched(container, held);
    look(container, held);
    return certain_room(container, held);
}
