/* Giving the default pool, and each forked copy of it, a beacon. A pool that can get none works
 * as well, unseen. */
#ifndef POOL_BEACON_H
#define POOL_BEACON_H

#include "pool/pool.h"

/* Under the set-up lock alone. */
void beacon_open(inferpool_pool *pool);
void beacon_show_settings(inferpool_pool *pool);

/* With all locks held, before anything else changes: the page is still the parent's. */
void beacon_after_fork_in_child(void);

#endif
