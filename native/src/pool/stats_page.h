/* Giving the default pool, and each forked copy of it, a stats page. A pool that can get none works
 * all the same, but `inferpool top` cannot see it. */
#ifndef POOL_STATS_PAGE_H
#define POOL_STATS_PAGE_H

#include "pool/pool.h"

/* Under the set-up lock alone. */
void stats_page_open(inferpool_pool *pool);
void stats_page_show_settings(inferpool_pool *pool);

/* With all locks held, before anything else changes: the page is still the parent's. */
void stats_page_after_fork_in_child(void);

#endif
