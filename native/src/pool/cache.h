/* Giving unused memory back on demand. The release thread does it by time. */
#ifndef POOL_CACHE_H
#define POOL_CACHE_H

#include "pool/pool.h"

/* Under pool_lock: releases `bytes` or a little more, the cheapest first. */
size_t pool_evict(inferpool_pool *pool, size_t bytes, bool keep_prealloc);
/* How many bytes the pool holds over its cache cap or its limit. */
size_t pool_cache_excess(const inferpool_pool *pool);
/* Under the large heap's locks: releases what is over the cache cap or the limit. If a block has
 * just been freed, pass its span, which saves a search. */
void pool_cap_large_cache(inferpool_pool *pool, Span changed);

/* With no lock. */

/* pool_evict, for a caller that holds no heap's lock. */
void pool_evict_unlocked(inferpool_pool *pool, size_t bytes, bool keep_prealloc);
/* After a small block is freed: releases what is over the cache cap or the limit. */
OFF_THE_WARM_PATH void pool_cap_small_cache(inferpool_pool *pool, Slab *freed_in);
/* After one heap has grown, evicts as much from the other's cache. */
void pool_exchange_cache(inferpool_pool *pool, size_t grown, bool small_grew);
/* Releases the cache, but for spare pages in frames that live blocks use: those would lose their
 * huge pages. */
void pool_drop_cache(inferpool_pool *pool);
/* If no block is live, gives back all memory and the large heap's addresses, and returns true. */
OFF_THE_WARM_PATH bool pool_clear_if_empty(inferpool_pool *pool);
size_t pool_evict_depot(inferpool_pool *pool, size_t bytes);
/* One tick of the release thread. Returns whether some spare memory is still within the window. */
bool pool_tick_small(inferpool_pool *pool);

#endif
