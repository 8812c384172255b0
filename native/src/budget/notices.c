#include "budget/notices.h"

#include "base/error.h"
#include "budget/membership.h"
#include "ledger/ledger.h"
#include "ledger/totals.h"

enum { NOTICE_MISSING_LIMIT = 1, NOTICE_IDLE_EXCESS = 2 };

void notice_missing_limit(const Budget *budget) {
    if (budget->is_member && budget->limits.container && budget->limits.memory == NO_CEILING &&
        cgroup_limit(&budget->container.group) == INFERPOOL_NO_LIMIT &&
        ledger_claim_notice(NOTICE_MISSING_LIMIT))
        print_line("INFERPOOL_LIMIT=auto finds no container limit, and takes the machine's %s. If "
                   "the limit is hidden, as on ECS, give it as INFERPOOL_MEMORY",
                   format_size(budget->container.room.limit).text);
}

void notice_idle_excess(const Budget *budget) {
    const Container *container = &budget->container;
    if (budget->limits.memory == NO_CEILING)
        return;
    Footprint all = container->footprint;
    Totals totals = totals_read();
    size_t pooled = totals.members ? totals.resident + totals.overdrawn : budget->charged;
    size_t kept = totals.members ? totals.baseline : membership_baseline(budget);
    size_t other = excess_over(all.bytes, all.of_files + pooled);
    size_t idle = kept + other + all.of_files, margin = container_margin_of(budget->limits.memory);
    if (idle + margin > budget->limits.memory && ledger_claim_notice(NOTICE_IDLE_EXCESS))
        print_line("INFERPOOL_MEMORY is %s, less a margin of %s, but the service holds %s in %zu "
                   "%s even when idle: %s of weights and other data in the pool, %s of "
                   "interpreters and other data outside it, and %s of libraries and mapped files. "
                   "Load the models before forking the workers (gunicorn --preload), share their "
                   "weights, run fewer workers, or give it more",
                   format_size(budget->limits.memory).text, format_size(margin).text,
                   format_size(idle).text, all.processes,
                   all.processes == 1 ? "process" : "processes", format_size(kept).text,
                   format_size(other).text, format_size(all.of_files).text);
}
