/* What the core and the malloc library ask of each other, for calls from a signal handler that has
 * interrupted malloc. */
#ifndef POOL_INTERRUPTIONS_H
#define POOL_INTERRUPTIONS_H

#include "inferpool.h"

#include <stdbool.h>

#pragma GCC visibility push(default)

/* The malloc library defines these two, so they are null without it. If the first returns false,
 * a signal handler is forking in the middle of a malloc, and the pool's locks may be held. */
__attribute__((weak)) bool inferpool_private_malloc_before_fork(void);
__attribute__((weak)) void inferpool_private_malloc_after_fork(bool in_child);

/* The usable size of a large block that the caller holds. It takes no lock. */
size_t inferpool_private_held_size(inferpool_pool *pool, const void *block);

#pragma GCC visibility pop
#endif
