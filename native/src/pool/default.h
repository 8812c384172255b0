/* The default pool, for the core's own use. */
#ifndef POOL_DEFAULT_H
#define POOL_DEFAULT_H

#include "inferpool.h"

/* Returns the default pool, and makes it if need be. With `shown` it also gets a stats page, and so
 * holds a file descriptor. */
inferpool_status pool_find_default(bool shown, inferpool_pool **pool);

#endif
