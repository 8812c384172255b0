/* What an allocation does when the limit leaves too little room. The caller has an open credit,
 * and so holds the budget's lock, but no heap's. */
#ifndef POOL_SHORTAGE_H
#define POOL_SHORTAGE_H

#include "pool/pool.h"

/* Whether the pool stays past its limit even without its cache. It then refuses whatever may be
 * refused, even a block that needs no new memory. */
bool shortage_is_past_limit(inferpool_pool *pool, Allocation *allocation);
/* Takes the cheapest step that can help. Returns true if the heap is to try again, and false if
 * the allocation is refused. */
bool shortage_make_room(inferpool_pool *pool, Allocation *allocation);

/* With no lock held. */

/* Puts a new block on disk. For one that is to be resized in place it returns
 * INFERPOOL_ERROR_NO_MEMORY, which means that it takes a copy. */
inferpool_status shortage_spill(inferpool_pool *pool, Allocation *allocation,
                                SpillFailure *failure);
/* The same, unless spilling is off or the thread's request has a better way. */
inferpool_status shortage_spill_or_refuse(inferpool_pool *pool, Allocation *allocation,
                                          bool is_busy);
/* Sets the message, and returns INFERPOOL_ERROR_LIMIT. */
inferpool_status shortage_refuse(inferpool_pool *pool, const BlockSpec *spec, bool is_busy);

#endif
