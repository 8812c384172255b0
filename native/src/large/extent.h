/* A stretch of addresses: a hole or a block. */
#ifndef LARGE_EXTENT_H
#define LARGE_EXTENT_H

#include "base/block.h"

#include <stdint.h>

typedef enum ExtentState {
    EXTENT_HOLE,
    EXTENT_BLOCK,
    EXTENT_RETIRED /* lost to a failed system call, and never placed on again */
} ExtentState;

#define NO_LIST_MARK 0

/* An extent is one cache line: with many blocks, most of a call's time goes into fetching them. */
typedef struct Extent {
    _Alignas(CACHE_LINE) uintptr_t start;
    size_t size;
    struct Extent *below, *above; /* neighbours in the same region */
    struct Region *region;
    union {
        struct { /* of a hole, in the tree */
            struct Extent *left, *right;
        };
        struct { /* of a block */
            union {
                size_t asked_size;
                struct Extent *next_idle; /* on a free list */
            };
            atomic_size_t list_mark; /* see free_list.h */
        };
    };
    uint8_t tag;
    uint8_t state; /* an ExtentState */
    bool guarded;
    bool needs_reset; /* undo the program's mprotect and madvise when it is freed */
    _Atomic uint16_t
        start_tick; /* of a block: the heap's `ticks` when it was handed out or resized */
    uint16_t forks; /* of a block: the heap's `forks` at the same time */
} Extent;

_Static_assert(sizeof(Extent) == CACHE_LINE, "an extent fills one cache line");

static inline bool has_lived_long(const Extent *block, uint16_t ticks) {
    uint16_t start_tick = atomic_load_explicit(&block->start_tick, memory_order_relaxed);
    return (uint16_t)(ticks - start_tick) >= TICKS_PER_WINDOW;
}

#endif
