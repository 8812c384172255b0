/* A pool's statistics in a file, so that the worker that is scraped can report its siblings. The
 * release thread writes it, since that runs whenever there are changes and stops for forks. */
#ifndef POOL_PUBLISH_H
#define POOL_PUBLISH_H

#include "pool/pool.h"

/* Under the registry's lock. */
bool pool_publish(inferpool_pool *pool);

#endif
