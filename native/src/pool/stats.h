/* Adding up what the heaps count. These take no lock. */
#ifndef POOL_STATS_H
#define POOL_STATS_H

#include "pool/pool.h"

size_t pool_live(const inferpool_pool *pool);
size_t pool_capacity(const inferpool_pool *pool);
/* Call with the shard's lock, or for a large block the large heap's, after live bytes changed. */
void pool_note_small_live(inferpool_pool *pool, Shard *shard);
void pool_note_small_free(inferpool_pool *pool, Shard *shard);
void pool_note_large_live(inferpool_pool *pool);
/* Whether the peak of live bytes stands if all idle large blocks, and `more`, become live. Only
 * then is an idle block reused, so reuse writes nothing that threads share, and live bytes cannot
 * rise unseen while a new peak is being added up. `shard` is the caller's. */
bool pool_peak_covers(const inferpool_pool *pool, const Shard *shard, size_t more);

/* With no lock held. */
/* The peak of live bytes over a stretch. It borrows the counter that allocations keep anyway. */
void pool_start_interim_peak(inferpool_pool *pool);
size_t pool_interim_peak(const inferpool_pool *pool);
void pool_stop_interim_peak(inferpool_pool *pool);

void pool_print_summary(inferpool_pool *pool);

#endif
