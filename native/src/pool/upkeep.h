/* What the reaper does for the pools. */
#ifndef POOL_UPKEEP_H
#define POOL_UPKEEP_H

#include "pool/pool.h"

/* With no lock held. Returns when to come again. */
uint64_t upkeep_all(uint64_t now);

#endif
