/* Requests of the default pool. */
#ifndef POOL_REQUESTS_H
#define POOL_REQUESTS_H

#include "pool/pool.h"

/* Once, for the default pool. */
void requests_attach(inferpool_pool *pool);

#endif
