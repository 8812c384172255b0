/* limit=auto: how much more the pool may take of the container's memory. */
#ifndef BUDGET_CONTAINER_H
#define BUDGET_CONTAINER_H

#include "base/process.h"
#include "budget/cgroup.h"

/* The pool's side of a look at the container. */
typedef struct Holdings {
    size_t charged;
    size_t ever_fresh; /* all the untouched memory that it has ever taken */
    Overlap overlap;
    const void *owner;
} Holdings;

typedef struct Container {
    Cgroup group;
    CgroupRoom room;      /* from the last look that worked */
    size_t charged_then;  /* by the pool, at that look */
    size_t known_touched; /* the part of `ever_fresh` that is no longer owed to the pool */
    uint64_t next_count_ns;
} Container;

void container_locate(Container *container, Holdings held);
/* The room for the pool to grow. It may be understated, but not to below `least`, and to below
 * `wanted` only to save time. */
size_t container_room(Container *container, Holdings held, size_t wanted, size_t least);
/* Takes no state, and so needs no lock beyond one that keeps `group` as it is. */
bool container_is_tight(const Cgroup *group);

#endif
