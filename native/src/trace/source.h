/* What the recorder may ask of the pool that it records. */
#ifndef TRACE_SOURCE_H
#define TRACE_SOURCE_H

#include "base/process.h"
#include "inferpool.h"

typedef struct TraceBounds {
    uint64_t limit, prealloc, max_cached, release_after_ns;
} TraceBounds;

typedef struct TraceSource {
    inferpool_pool *pool;
    size_t (*live_bytes)(const inferpool_pool *pool);
    size_t (*held_bytes)(const inferpool_pool *pool); /* resident and overdrawn */
    Overlap overlap;
    bool (*is_small)(inferpool_pool *pool, const void *block);
    /* These two take the pool's locks. */
    size_t (*capacity_of)(inferpool_pool *pool, const void *block);
    TraceBounds (*bounds)(inferpool_pool *pool);
} TraceSource;

#endif
