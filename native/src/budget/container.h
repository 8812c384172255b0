/* For limit=auto: the container's room, and how much of it the pool has handed out but nobody has
 * written yet. The code calls such memory untouched. INFERPOOL_MEMORY is one more level of the
 * container, beside its cgroups and the machine. */
#ifndef BUDGET_CONTAINER_H
#define BUDGET_CONTAINER_H

#include "base/atomics.h"
#include "base/process.h"
#include "budget/cgroup.h"
#include "budget/footprint.h"

/* What the pool holds, for comparison with the container's figures. */
typedef struct PoolCharge {
    size_t charged;
    size_t ever_fresh; /* the sum of all the fresh memory that it has ever taken */
    Overlap overlap;
    const void *owner;
} PoolCharge;

typedef struct Container {
    Cgroup group;
    CgroupRoom room;             /* from the latest successful reading */
    Footprint footprint;         /* from that reading too, under INFERPOOL_MEMORY */
    size_t doubtful;             /* the part of `room.working_set` that a scan might rule out */
    size_t load_headroom;        /* see container_headroom */
    size_t charged_then;         /* the pool's charge at that reading */
    atomic_size_t known_touched; /* the part of `ever_fresh` known to be written or released */
    uint64_t counted_ns, count_took_ns;
    size_t fresh_when_counted;
    bool count_is_news; /* the last count differed from the one before */
} Container;

/* `memory` is INFERPOOL_MEMORY, or SIZE_MAX. */
void container_look(Container *container, size_t memory, PoolCharge held);
/* The room that the pools leave free under a limit, for memory that is allocated outside them. */
size_t container_margin_of(size_t limit);
size_t container_margin(const Container *container);
/* The limit, less the margin and what is in use. A loading model gets `load_headroom` instead,
 * which is all that it could have without the pool: the margin, and files that the kernel can drop.
 */
size_t container_headroom(const Container *container);
/* The kernel charges a page only when it is written, so what the pool has handed out and nobody
 * has written is still to come. This is an upper bound on that. It needs no lock. */
size_t container_untouched(const Container *container, PoolCharge held);
/* What the latest reading may lack: the untouched bytes, or the pool's growth since if that is
 * more. */
size_t container_unseen(const Container *container, PoolCharge held);

typedef struct Count {
    PoolCharge held;
    bool worked;
    ProcessPages pages;
    uint64_t started_ns;
} Count;

/* Counts the pool's resident pages. That takes time in proportion to the pool, and needs no
 * lock. */
Count container_count(PoolCharge held);
void container_accept(Container *container, Count count, PoolCharge now);

#endif
