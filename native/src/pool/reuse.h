/* What the public calls do when no idle small block serves them. */
#ifndef POOL_REUSE_H
#define POOL_REUSE_H

#include "pool/pool.h"

/* These make no difference to a block that is reused. */
#define OPTIONS_FOR_NEW_MEMORY (INFERPOOL_OVERDRAW | INFERPOOL_PRIVATE_HUGE)

inferpool_status pool_allocate_warm(inferpool_pool *pool, size_t size, size_t alignment,
                                    inferpool_tag tag, unsigned options, void **block,
                                    size_t *capacity);

#endif
