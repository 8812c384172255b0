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

/* Whether the peak of live bytes stands with this drift of the caller's shard, and if the free
 * lists lend out all that they have had back. Only then is an idle block reused, so reuse writes
 * nothing that threads share, and live bytes cannot rise unseen while a new peak is being added up.
 */
static inline bool pool_peak_covers(const inferpool_pool *pool, size_t drift) {
    return peek(&pool->large.usage.live) + peek(&pool->small_live) + drift <=
           peek(&pool->peak_live);
}

/* With no lock held. */
void pool_print_summary(inferpool_pool *pool);

#endif
