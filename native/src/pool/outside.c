/* Without the pool, memory that a program frees is there for whatever it allocates next. So if the
 * process grows beyond the size that it had when the cache appeared, as much of the cache is
 * evicted. */
#include "pool/outside.h"

#include "base/process.h"
#include "pool/cache.h"
#include "pool/registry.h"
#include "pool/stats.h"

#define TOLERANCE_SHARE 12
/* The process's size is read again after this few page faults, since each may have added a huge
 * page. */
#define FAULTS_BETWEEN_READINGS 4
/* Polls are spaced so that a program that writes 4 GB a second grows by a 16th between two. */
#define FASTEST_BYTES_PER_NS 4
#define POLL_SHARE 16
#define POLL_WHILE_GROWING MILLISECOND
#define SHORTEST_POLL (5 * MILLISECOND)
#define LONGEST_POLL (50 * MILLISECOND)

typedef struct Totals {
    size_t charged, released, cached;
} Totals;

static struct {
    Totals totals;
    size_t resident; /* of the process; 0 if there was no cache */
    size_t allowed, of_files;
    uint64_t faults;
} last;

void outside_forget(void) {
    last.resident = last.of_files = 0;
}

static bool gives_way(const inferpool_pool *pool) {
    return pool->watched && pool_cache_gives_way(pool);
}

static Totals add_up(void) {
    Totals totals = {0};
    FOR_EACH_POOL (pool) {
        size_t charged = peek(&pool->budget.charged);
        totals.charged += charged;
        totals.released += peek(&pool->budget.released);
        if (gives_way(pool))
            totals.cached += excess_over(charged, larger(pool_live(pool), peek(&pool->prealloc)));
    }
    return totals;
}

static void evict_all_pools(size_t bytes) {
    FOR_EACH_POOL (pool) {
        if (!gives_way(pool))
            continue;
        bytes = excess_over(bytes, large_evict_in_steps(&pool->large, bytes));
        bytes = excess_over(bytes, pool_evict_depot(pool, bytes));
    }
}

/* The size that the process may have. It rises by what the pools have added and the program has
 * written. It falls as the process shrinks, but not for pages that a pool has swapped for fresh
 * ones, which will be written again. */
static size_t next_allowed(Totals now, size_t resident) {
    size_t refunded = excess_over(last.totals.charged, now.charged);
    size_t renewed = excess_over(now.released, last.totals.released + refunded);
    size_t added = excess_over(now.charged, last.totals.charged);
    return excess_over(last.allowed + smaller(added, excess_over(resident, last.resident)),
                       excess_over(last.resident, resident + renewed));
}

/* The process's size is read only after page faults, or always if the kernel counts none. */
static bool may_have_grown(void) {
    uint64_t faults = process_program_activity().faults;
    if (faults && faults < last.faults + FAULTS_BETWEEN_READINGS)
        return false;
    last.faults = faults;
    return true;
}

/* Evicts cache if the process has outgrown its allowed size. Returns whether it is growing beside a
 * cache. */
static bool evict_for_growth(Totals now) {
    bool has_cache = now.cached >= OUTSIDE_TOLERANCE_MIN;
    if (!may_have_grown() && has_cache == (last.resident != 0))
        return false;
    ProcessMemory memory = process_memory();
    size_t resident = memory.resident, of_files = resident - memory.anonymous;
    /* A file can be mapped in between two polls, so mapped files count from the reading before the
     * cache appeared. */
    size_t mapped_since = last.of_files ? excess_over(of_files, last.of_files) : 0;
    last.of_files = of_files;
    last.allowed = last.resident ? next_allowed(now, resident) : resident - mapped_since;
    bool grows = resident > last.resident + machine.frame;
    size_t excess = excess_over(resident, last.allowed);
    if (has_cache && excess > larger(OUTSIDE_TOLERANCE_MIN, last.allowed / TOLERANCE_SHARE)) {
        evict_all_pools(excess);
        /* The process's new size is worked out from what the pools released. A new reading would
         * include what the program has added meanwhile. */
        Totals after = add_up();
        resident = excess_over(resident, excess_over(after.released, now.released));
        now = after;
    }
    last.totals = now;
    last.resident = has_cache ? resident : 0;
    return has_cache && grows;
}

uint64_t outside_poll(uint64_t now) {
    size_t polled = 0;
    FOR_EACH_POOL (pool) {
        size_t charged = peek(&pool->budget.charged);
        pool->polled = charged >= OUTSIDE_TOLERANCE_MIN && pool->watched;
        polled += pool->polled && gives_way(pool) ? charged : 0;
    }
    if (!polled) {
        outside_forget();
        return NEVER;
    }
    if (add_up().cached >= OUTSIDE_TOLERANCE_MIN)
        FOR_EACH_POOL (pool)
            if (gives_way(pool))
                large_evict_for_unwritten(&pool->large);
    if (evict_for_growth(add_up()))
        return now + POLL_WHILE_GROWING;
    uint64_t gap = larger(polled, last.resident) / POLL_SHARE / FASTEST_BYTES_PER_NS;
    return now + smaller(larger(gap, SHORTEST_POLL), LONGEST_POLL);
}
