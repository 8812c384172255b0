/* What the release thread does for the pools. */
#ifndef POOL_MAINTENANCE_H
#define POOL_MAINTENANCE_H

#include "pool/pool.h"

/* With no lock held. Returns when to come again. */
uint64_t maintenance_all(uint64_t now);

#endif
