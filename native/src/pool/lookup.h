/* What a pointer is to the pool. */
#ifndef POOL_LOOKUP_H
#define POOL_LOOKUP_H

#include "pool/pool.h"

/* Finds the live block that starts at `address`. Takes and drops the lock that guards it. */
bool pool_describe(inferpool_pool *pool, uintptr_t address, BlockInfo *block);
/* Says why `address` is not a live block, in the last error and on standard error. */
OFF_THE_WARM_PATH inferpool_status pool_report_misuse(inferpool_pool *pool, const char *action,
                                                      uintptr_t address);

#endif
