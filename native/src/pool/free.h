/* Freeing a block, where fast_path.c cannot leave it idle. Call with no lock held. */
#ifndef POOL_FREE_H
#define POOL_FREE_H

#include "pool/pool.h"

inferpool_status pool_free(inferpool_pool *pool, void *block);

#endif
