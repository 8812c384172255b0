/* A stretch of addresses: a hole or a block. */
#ifndef LARGE_EXTENT_H
#define LARGE_EXTENT_H

#include "inferpool.h"

typedef enum ExtentState {
    EXTENT_HOLE,
    EXTENT_BLOCK,
    EXTENT_RETIRED /* lost to a failed system call, and never placed on again */
} ExtentState;

typedef struct Extent {
    uintptr_t start;
    size_t size;
    struct Extent *below, *above; /* neighbours in the same region */
    struct Extent *left, *right;  /* in the tree of holes */
    struct Region *region;
    ExtentState state;
    /* Of a block: */
    inferpool_tag tag;
    size_t requested;
    bool guarded;
    struct Shelf *shelf; /* that has it, lent or idle */
} Extent;

#endif
