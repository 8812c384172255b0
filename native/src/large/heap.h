/* The state of the heap of large blocks: placement chooses addresses, and frames put memory behind
 * them. All of it is under the locks in `frames`. */
#ifndef LARGE_HEAP_H
#define LARGE_HEAP_H

#include "base/lane.h"
#include "large/frames.h"
#include "large/habits.h"
#include "large/placement.h"
#include "large/shelf.h"

typedef struct LargeHeap {
    Frames frames;
    Placement placement;
    Usage usage;
    atomic_bool prealloc_due;
    uint16_t ticks, forks;
    uint64_t stocked_lanes; /* a bit for each shelf that is open */
    Habits habits;
    Shelf shelves[LANE_COUNT];
} LargeHeap;

#endif
