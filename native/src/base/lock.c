#include "base/lock.h"

#ifdef INFERPOOL_CHECK_LOCKS

#include "base/error.h"

#include <stdlib.h>

static _Thread_local size_t held[LOCK_RANK_COUNT];

void lock_order_enter(LockRank rank) {
    bool may_repeat = rank == LOCK_SHARD || (rank > LOCK_REGISTRY && held[LOCK_REGISTRY]);
    for (unsigned later = rank + may_repeat; later < LOCK_RANK_COUNT; later++) {
        if (held[later]) {
            print_line("lock order: rank %u was asked for under rank %u", rank, later);
            abort();
        }
    }
    held[rank]++;
}

void lock_order_leave(LockRank rank) {
    if (held[rank]-- == 0) {
        print_line("lock order: rank %u was dropped but not held", rank);
        abort();
    }
}

#endif
