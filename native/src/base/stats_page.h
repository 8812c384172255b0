/* A page on which the default pool keeps copies of a few counters, for `inferpool top`.
 *
 * Whoever changes a counter stores its copy too, so the page is current with no thread and no
 * system call. The fastest paths change none of them: a block that waits on a free list shows as
 * live until the next tick clears the free lists.
 *
 * The pool never acts on what the page holds. Any change to the layout takes a new
 * STATS_PAGE_VERSION, and leaves the first three words where they are. */
#ifndef BASE_STATS_PAGE_H
#define BASE_STATS_PAGE_H

#include "base/atomics.h"
#include "base/ranges.h"
#include "base/shard.h"

#define STATS_PAGE_MAGIC UINT64_C(0x6e63616562706669) /* "ifpbeacn" */
#define STATS_PAGE_VERSION 2
#define STATS_PAGE_BYTES 4096

typedef _Atomic uint64_t PageCounter;

typedef struct StatsPageShard {
    _Alignas(CACHE_LINE) PageCounter small_live;
} StatsPageShard;

typedef struct StatsPage {
    PageCounter magic, version;
    PageCounter pid; /* in the owner's PID namespace */
    PageCounter limit, shared_limit, counts_requests;
    PageCounter running, waiting, refusals;
    _Alignas(CACHE_LINE) PageCounter large_live;
    PageCounter charged, overdrawn, spilled;
    StatsPageShard shards[SHARD_COUNT];
    PageCounter large_ranges[MAX_RANGES], small_ranges[MAX_RANGES]; /* packed as in Ranges */
    PageCounter memory;                                             /* INFERPOOL_MEMORY */
    PageCounter footprint, footprint_ns; /* its use, and when that was read */
    char hooked[256];
    char group[72]; /* its name, or "" */
} StatsPage;

_Static_assert(sizeof(StatsPage) <= STATS_PAGE_BYTES, "a stats_page is one page");

static inline void page_store(PageCounter *copy, uint64_t value) {
    atomic_store_explicit(copy, value, memory_order_relaxed);
}

#endif
