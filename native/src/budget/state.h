/* A budget's state, for the files that keep it. Others go through budget.h. */
#ifndef BUDGET_STATE_H
#define BUDGET_STATE_H

#include "base/atomics.h"
#include "base/bits.h"
#include "base/lock.h"
#include "base/stats_page.h"
#include "budget/container.h"
#include "inferpool.h"

#define NO_CEILING SIZE_MAX
#define NO_CREDIT SIZE_MAX
#define ALL_THAT_IS_LIVE SIZE_MAX

/* For each limit that was given as a percentage, that as a fraction. Otherwise 0. */
typedef struct Shares {
    double own, shared, memory;
} Shares;

typedef struct Limits {
    size_t own, shared, memory; /* or NO_CEILING */
    Shares shares;
    bool container;
    bool spills; /* the group shares a limit on its files */
} Limits;

#define NO_LIMITS ((Limits){.own = NO_CEILING, .shared = NO_CEILING, .memory = NO_CEILING})

typedef struct Need {
    size_t wanted; /* for the heap to grow as it would with no limit */
    size_t least;  /* for the heap to manage by giving up its spare pages */
} Need;

/* Charged memory that a fork shares with other processes. */
typedef struct ForkShared {
    atomic_size_t inherited;            /* shared with the parent */
    atomic_size_t writable;             /* the part of `inherited` that is not weights */
    atomic_size_t shared_with_children; /* as of the latest fork */
    /* The parts of `inherited` and `shared_with_children` that have been freed but not yet
     * released. */
    atomic_size_t inherited_freed, shared_with_children_freed;
} ForkShared;

typedef size_t (*LiveReader)(const inferpool_pool *owner);

typedef struct Budget {
    _Alignas(CACHE_LINE) atomic_size_t charged; /* resident and overdrawn */
    /* The pool's own limit, or `covered` if that is less under a shared one. */
    atomic_size_t ceiling;
    atomic_size_t covered; /* charges beyond this are overdrawn; NO_CEILING if none have been */
    atomic_size_t peak_resident, released;
    atomic_bool limited, is_shared, spills; /* what `limits` says, for readers with no lock */
    atomic_bool is_member;                  /* of a group, or trying to be */
    atomic_bool is_loading;          /* from the start of a model's load until the next request */
    _Atomic(StatsPage *) stats_page; /* or NULL */

    /* For the ledger. Changed under the lock. */
    atomic_size_t allowance; /* shared room that may be spent without measuring again */
    atomic_size_t reserved;  /* what the open credit lets `charged` rise to, or NO_CREDIT */
    atomic_size_t renewing;  /* what the open credit is swapping for fresh pages */
    atomic_size_t baseline;
    ForkShared fork_shared;

    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* guards the rest */
    Limits limits;
    bool group_is_named;
    size_t most_allowance;
    size_t container_for_pools; /* what all the group's pools could hold, as last measured */
    uint64_t container_size;    /* that the shares were last taken of, or 0 */
    uint64_t measured_ns, resize_checked_ns;
    Container container;
    Overlap overlap;
    LiveReader live;
    const void *owner;
} Budget;

/* Whether the room depends on what other processes hold. */
static inline bool budget_is_shared(const Budget *budget) {
    return budget->is_shared;
}

/* The lowest of the sizes and the container's limit, or NO_CEILING. Under the lock. */
static inline size_t budget_limit(const Budget *budget) {
    Limits limits = budget->limits;
    return smaller(limits.container ? budget->container.room.limit : NO_CEILING,
                   smaller(limits.own, limits.shared));
}

static inline PoolCharge budget_charge(const Budget *budget) {
    /* Read `charged` before `released`, so that a refund under way counts twice rather than not at
     * all. */
    size_t charged = budget->charged;
    return (PoolCharge){charged, charged + budget->released, budget->overlap, budget->owner};
}

#endif
