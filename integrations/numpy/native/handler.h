/* The handler that stands in for NumPy's default one: large arrays go to the pool. */
#ifndef INFERPOOL_NUMPY_HANDLER_H
#define INFERPOOL_NUMPY_HANDLER_H

#include "callers.h"
#include "kit/allocation.h"
#include "numpy_abi.h"

/* Smaller arrays stay with NumPy and libc, which recycle them well without page faults. */
#define SMALLEST_POOLED_BYTES ((size_t)64 * 1024)

/* Call once. The result passes what is not the pool's on to `own`, and starts disabled. */
numpy_handler *handler_wrap(const numpy_handler *own, kit_account account);
void handler_set_enabled(bool enabled);
/* While a kind is set, this thread's allocations skip the pool and have their callers recorded. */
void handler_set_probed_kind(caller_kind next);

#endif
