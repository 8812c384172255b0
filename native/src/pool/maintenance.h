/* What the release thread does for the pools. */
#ifndef POOL_MAINTENANCE_H
#define POOL_MAINTENANCE_H

#include "pool/pool.h"

/* Call with no lock held. Returns when to call again, or NEVER. */
uint64_t maintenance_all(uint64_t now);

#endif
