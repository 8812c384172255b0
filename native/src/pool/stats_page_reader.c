/* Reading another process's stats page. That takes no lock, so its owner may be stopped. */
#include "base/bits.h"
#include "base/machine.h"
#include "base/stats_page.h"
#include "budget/cgroup.h"
#include "inferpool_private.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#define MOST_BYTES (UINT64_C(1) << 48)
#define MOST_REQUESTS (UINT64_C(1) << 32)
/* A shard shows its small blocks only once they have changed by 64 KiB. */
#define LIVE_SLACK ((uint64_t)SHARD_COUNT << 17)
/* The counters do not change together, so a busy pool's may disagree for a moment. */
#define ATTEMPTS 8

_Static_assert(sizeof((inferpool_private_worker_stats){0}.hooked) == sizeof((StatsPage){0}.hooked),
               "a reader has room for the names");
_Static_assert(sizeof((inferpool_private_worker_stats){0}.ranges) ==
                   sizeof(AddressRun[2 * MAX_RANGES]),
               "a reader has room for both heaps' ranges");

static void copy_ranges(const PageCounter *packed, uint64_t (*ranges)[2]) {
    for (size_t slot = 0; slot < MAX_RANGES; slot++) {
        AddressRun run = ranges_unpack(packed[slot]);
        ranges[slot][0] = run.start;
        ranges[slot][1] = run.start + run.size;
    }
}

/* Returns whether the figures could be true. */
static bool copy_figures(const StatsPage *stats_page, inferpool_private_worker_stats *seen) {
    uint64_t live = stats_page->large_live, held = stats_page->charged, all_bits = live;
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++) {
        live += stats_page->shards[shard_index].small_live;
        all_bits |= stats_page->shards[shard_index].small_live;
    }
    uint64_t counts_requests = stats_page->counts_requests;
    seen->live_bytes = smaller(live, held);
    seen->held_bytes = held;
    seen->overdrawn_bytes = stats_page->overdrawn;
    seen->spilled_bytes = stats_page->spilled;
    seen->limit_bytes = stats_page->limit;
    seen->shared_limit_bytes = stats_page->shared_limit;
    seen->memory_bytes = stats_page->memory;
    seen->footprint_bytes = stats_page->footprint;
    seen->footprint_ns = stats_page->footprint_ns;
    memcpy(seen->group, stats_page->group, sizeof seen->group - 1);
    seen->counts_requests = counts_requests;
    seen->requests_running = stats_page->running;
    seen->requests_waiting = stats_page->waiting;
    seen->refusals = stats_page->refusals;
    copy_ranges(stats_page->large_ranges, seen->ranges);
    copy_ranges(stats_page->small_ranges, seen->ranges + MAX_RANGES);
    memcpy(seen->hooked, stats_page->hooked, sizeof seen->hooked - 1);
    return (all_bits | held | seen->spilled_bytes | seen->refusals) < MOST_BYTES &&
           live <= held + LIVE_SLACK && seen->overdrawn_bytes <= held && counts_requests <= 1 &&
           (seen->requests_running | seen->requests_waiting) < MOST_REQUESTS;
}

inferpool_private_page_status
inferpool_private_read_stats_page(int file, inferpool_private_worker_stats *seen) {
    *seen = (inferpool_private_worker_stats){0};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        StatsPage copy;
        if (pread(file, &copy, sizeof copy, 0) != sizeof copy || copy.magic != STATS_PAGE_MAGIC)
            return INFERPOOL_PRIVATE_NO_STATS_PAGE;
        seen->pid = copy.pid;
        if (copy.version != STATS_PAGE_VERSION)
            return INFERPOOL_PRIVATE_OTHER_VERSION;
        if (copy_figures(&copy, seen))
            return INFERPOOL_PRIVATE_PAGE_READ;
        sched_yield();
    }
    return INFERPOOL_PRIVATE_GARBLED;
}

bool inferpool_private_get_container(int pid, inferpool_private_container *container) {
    Cgroup group;
    machine_probe();
    cgroup_locate_for(pid, &group);
    CgroupRoom room = cgroup_tightest(&group);
    bool is_machine = room.limit == cgroup_tightest(&(Cgroup){0}).limit;
    *container = (inferpool_private_container){
        room.limit, room.working_set, is_machine ? 0 : cgroup_identity(&group, true), is_machine};
    return !room.unreadable && room.limit != INFERPOOL_NO_LIMIT;
}
