/* INFERPOOL_DEBUG: guard bytes behind each block, and poison in freed ones. */
#ifndef POOL_DEBUG_H
#define POOL_DEBUG_H

#include "pool/pool.h"

void debug_write_guard(uintptr_t start, size_t size);
/* Before a free. Ends the process if the block has a guard that was overwritten. */
OFF_THE_WARM_PATH void debug_check_and_poison(inferpool_pool *pool, uintptr_t address);

#endif
