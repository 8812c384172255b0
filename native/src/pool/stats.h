/* Adding up what the heaps count. These take no lock. */
#ifndef POOL_STATS_H
#define POOL_STATS_H

#include "pool/pool.h"

/* A shard adds to the shared estimate of live bytes only once it has drifted this far, so that
 * threads do not fight over one cache line. The peak can miss that much for each other shard. */
#define LIVE_DRIFT ((size_t)64 << 10)

size_t pool_live(const inferpool_pool *pool);
size_t pool_capacity(const inferpool_pool *pool);
/* Call with the shard's lock, or for a large block the large heap's, after live bytes changed. */
void pool_note_small_live(inferpool_pool *pool, Shard *shard);
void pool_note_small_free(inferpool_pool *pool, Shard *shard);
void pool_note_large_live(inferpool_pool *pool);

static inline size_t shard_drift(const Shard *shard) {
    return peek(&shard->usage.live) - peek(&shard->live_published);
}

/* Whether the recorded peak of live bytes is at least the current total, with idle large blocks
 * counted as live and `drift` added for the caller's shard. An idle block is reused only then, so
 * reuse never has to update the peak, which threads share. */
static inline bool pool_peak_covers(const inferpool_pool *pool, size_t drift) {
    return peek(&pool->large.usage.live) + peek(&pool->small_live) + drift <=
           peek(&pool->peak_live);
}

/* With no lock held. */
void pool_print_summary(inferpool_pool *pool);

#endif
