/* What an allocation does when the limit leaves too little room. The caller has an open credit,
 * and so holds the budget's lock, but no heap's. */
#ifndef POOL_SHORTAGE_H
#define POOL_SHORTAGE_H

#include "pool/pool.h"

/* Whether the pool stays past its limit even without its cache. It then refuses whatever may be
 * refused, even a block that needs no new memory. */
bool shortage_is_past_limit(inferpool_pool *pool, Allocation *allocation);
/* Takes the cheapest step that can help. Returns true if the heap is to try again, and false if
 * the allocation is refused; the error message is then set. */
bool shortage_make_room(inferpool_pool *pool, Allocation *allocation);
/* Sets that message. */
void shortage_explain_refusal(inferpool_pool *pool, const BlockSpec *spec);

#endif
