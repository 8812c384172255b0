/* What the large and the small heap both know about blocks. */
#ifndef BASE_BLOCK_H
#define BASE_BLOCK_H

#include "base/atomics.h"
#include "base/tags.h"

/* Keeps a function out of the callers that inline everything. */
#define OFF_THE_WARM_PATH __attribute__((noinline))

/* One stage of a call: it inlines all that it uses, but stays out of the stage before it, which
 * then need not save registers for it. */
#define STAGE __attribute__((flatten, noinline))

#define MIN_ALIGNMENT ((size_t)64)
#define LARGE_SHIFT 16
/* Blocks from this size on are large. */
#define LARGE_MIN ((size_t)1 << LARGE_SHIFT)
#define GUARD_BYTES ((size_t)64)
/* Unused memory is released once it has sat through this many ticks of the release thread. */
#define TICKS_PER_WINDOW 8

typedef struct BlockSpec {
    size_t size;
    size_t alignment;
    inferpool_tag tag;
    bool zeroed;
    bool huge;    /* its runtime would ask for huge pages, however sparsely it is written */
    bool guarded; /* GUARD_BYTES follow the block */
} BlockSpec;

typedef struct BlockInfo {
    uintptr_t start;
    size_t size;
    size_t capacity;
    inferpool_tag tag;
    bool guarded;
} BlockInfo;

typedef struct NewBlock {
    uintptr_t start;
    size_t capacity;
    /* For a zeroed block: the bytes at each end that may not be zero yet. */
    size_t stale_head, stale_tail;
    size_t grown; /* how much the pool's resident memory rose */
} NewBlock;

static inline size_t spec_footprint(const BlockSpec *spec) {
    return spec->size + (spec->guarded ? GUARD_BYTES : 0);
}

/* A heap's counters, written under its lock. */
typedef struct Usage {
    atomic_size_t live, capacity;
    uint64_t allocations, frees;
    uint64_t live_by_tag[MAX_TAGS];
} Usage;

static inline void usage_add(Usage *usage, size_t size, size_t capacity, inferpool_tag tag) {
    bump(&usage->live, size);
    bump(&usage->capacity, capacity);
    usage->live_by_tag[tag] += size;
}

static inline void usage_remove(Usage *usage, size_t size, size_t capacity, inferpool_tag tag) {
    usage_add(usage, -size, -capacity, tag);
}

static inline bool usage_matches(const Usage *kept, const Usage *counted) {
    for (size_t tag = 0; tag < MAX_TAGS; tag++)
        if (kept->live_by_tag[tag] != counted->live_by_tag[tag])
            return false;
    return kept->live == counted->live && kept->capacity == counted->capacity &&
           kept->allocations - kept->frees == counted->allocations;
}

#endif
