/* The state of the heap of large blocks: placement chooses addresses, and frames put memory behind
 * them. All of it is under the locks in `frames`. */
#ifndef LARGE_HEAP_H
#define LARGE_HEAP_H

#include "base/shard.h"
#include "large/frames.h"
#include "large/free_list.h"
#include "large/placement.h"
#include "large/promotion.h"
#include "large/size_history.h"

typedef struct LargeHeap {
    Frames frames;
    Placement placement;
    Usage usage;
    atomic_bool prealloc_due;
    uint16_t ticks, forks;
    uint64_t open_lists; /* a bit for each free list that is open */
    SizeHistory size_history;
    Promotion promotion;
    FreeList free_lists[SHARD_COUNT];
} LargeHeap;

#endif
