/* A page on which the default pool keeps copies of a few counters, for `inferpool top`.
 *
 * Whoever changes a counter stores its copy too, so the page is current with no thread and no
 * system call. The fastest paths change none of them: a block that waits on a shelf shows as live
 * until the next tick clears the shelves.
 *
 * The pool never acts on what the page holds. Any change to the layout takes a new
 * BEACON_VERSION, and leaves the first three words where they are. */
#ifndef BASE_BEACON_H
#define BASE_BEACON_H

#include "base/atomics.h"
#include "base/lane.h"
#include "base/ranges.h"

#define BEACON_MAGIC UINT64_C(0x6e63616562706669) /* "ifpbeacn" */
#define BEACON_VERSION 1
#define BEACON_BYTES 4096

typedef _Atomic uint64_t Shown;

typedef struct BeaconLane {
    _Alignas(CACHE_LINE) Shown small_live;
} BeaconLane;

typedef struct Beacon {
    Shown magic, version;
    Shown pid; /* as its owner sees it */
    Shown limit, shared_limit, counts_requests;
    Shown running, waiting, refusals;
    _Alignas(CACHE_LINE) Shown large_live;
    Shown charged, overdrawn;
    BeaconLane lanes[LANE_COUNT];
    Shown large_ranges[MAX_RANGES], small_ranges[MAX_RANGES]; /* packed as in Ranges */
    char hooked[256];
} Beacon;

_Static_assert(sizeof(Beacon) <= BEACON_BYTES, "a beacon is one page");

static inline void show(Shown *copy, uint64_t value) {
    atomic_store_explicit(copy, value, memory_order_relaxed);
}

#endif
