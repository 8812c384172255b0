/* The heap of large blocks: placement chooses addresses, and frames put memory behind them.
 * Callers hold `lock`. Failures set no message. */
#ifndef LARGE_LARGE_H
#define LARGE_LARGE_H

#include "base/lane.h"
#include "large/frames.h"
#include "large/placement.h"
#include "large/shelf.h"

typedef struct LargeHeap {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    /* For benchmarks: how long the lock has been held, while `timed`. */
    bool timed;
    uint64_t locked_at_ns;
    inferpool_private_lock_times lock_times;
    Placement placement;
    Usage usage;
    bool prealloc_due;
    uint8_t settled_ticks; /* of the reaper, since a long-lived block was last freed */
    uint16_t ticks;
    uint64_t stocked_lanes; /* a bit for each shelf that may have blocks */
    Frames frames;
    Shelf shelves[LANE_COUNT];
} LargeHeap;

void large_init(LargeHeap *heap, Budget *budget);
void large_destroy(LargeHeap *heap);
void large_lock(LargeHeap *heap);
void large_unlock(LargeHeap *heap);

/* With `shelve`, the block goes on the calling thread's shelf. */
inferpool_status large_allocate(LargeHeap *heap, const BlockRequest *request, bool frugal,
                                bool shelve, BlockGrant *grant);
/* The block, live or idle, that starts at `address`, or NULL. */
Extent *large_find(const LargeHeap *heap, uintptr_t address);
/* The same for any address inside it. Slow: for error messages. */
const Extent *large_find_around(const LargeHeap *heap, uintptr_t address);
/* For a block that is on no shelf, as with large_resize. */
void large_free(LargeHeap *heap, Extent *block);
/* In place or by moving pages. INFERPOOL_ERROR_NO_MEMORY means that it takes a copy. */
inferpool_status large_resize(LargeHeap *heap, Extent *block, size_t size, bool frugal,
                              BlockGrant *grant);
inferpool_status large_preallocate(LargeHeap *heap);
/* After a release: gives back the mappings, and under `ulimit -v` the addresses, left empty. */
void large_tidy(LargeHeap *heap);
inferpool_status large_check(LargeHeap *heap);

/* Takes a block off its shelf, if it is on one. Returns false, and leaves it, if it is idle. */
bool shelf_withdraw(Extent *block);
bool shelf_has_idle(const Extent *block);
void shelves_free_idle(LargeHeap *heap);
/* Also forgets the lent blocks, and brings `usage` up to date. */
void shelves_clear(LargeHeap *heap);
void shelves_after_fork_in_child(LargeHeap *heap);

/* With no lock held. */

/* One tick of the reaper. Returns whether some spare memory is still within the window. */
bool large_tick(LargeHeap *heap);
/* Live bytes, of which idle blocks are no part. */
size_t large_live(const LargeHeap *heap);

static inline bool large_owns(const LargeHeap *heap, uintptr_t address) {
    const Ranges *ranges = &heap->frames.ranges;
    return ranges_find(ranges, address) >= 0 &&
           !(peek(&ranges->lost_count) && ranges_lost_within(ranges, address, 1));
}

/* For this folder. */

typedef struct SiteWish {
    size_t size;
    size_t alignment, phase; /* the start is `phase` past a multiple of `alignment` */
} SiteWish;

/* Asked before placing, which makes addresses writable: mlockall and RLIMIT_DATA count those. */
static inline bool large_may_fit(const LargeHeap *heap, size_t capacity) {
    return peek(&heap->usage.capacity) + capacity <= peek(&heap->frames.budget->ceiling);
}

/* Places a block on writable addresses, with no memory behind it yet. NULL if there are none. */
Extent *large_place(LargeHeap *heap, SiteWish wish);
bool large_has_warm_site(const LargeHeap *heap, SiteWish wish);
bool large_addresses_are_scarce(void);
bool large_add_region(LargeHeap *heap, size_t needed);
/* Occupies a span and puts memory behind it, or leaves it vacant. */
BackingResult large_claim(LargeHeap *heap, Span span, BackingStyle style);
/* Enter a block into, and take it out of, the look-up table and the counters. */
void large_list(LargeHeap *heap, Extent *block);
void large_unlist(LargeHeap *heap, const Extent *block);
/* large_free, for a block that the memory checkers already know to be free. */
void large_remove(LargeHeap *heap, Extent *block);
void shelf_stock(LargeHeap *heap, size_t lane, Extent *block);
void shelf_free_idle(LargeHeap *heap, size_t lane);

typedef struct GapCursor {
    size_t size;
    uintptr_t start;
} GapCursor;

/* One tick of the reaper. Returns whether it is time to close gaps. */
bool gaps_age(LargeHeap *heap);
/* Releases and closes the gaps of one hole. Returns whether to call again. */
bool gaps_close_next(LargeHeap *heap, GapCursor *cursor);
/* Before a block is freed or resized: opens the gaps that it keeps. */
void gaps_reopen(LargeHeap *heap, const Extent *block);
/* After that: opens the next block's gap, for this one to grow into. */
void gaps_make_room(LargeHeap *heap, const Extent *block);

#endif
