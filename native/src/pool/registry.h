/* The process's pools. */
#ifndef POOL_REGISTRY_H
#define POOL_REGISTRY_H

#include "pool/pool.h"

/* Guards the default pool's creation and every change of settings. */
extern pthread_mutex_t setup_lock;
/* Guards the list of pools; a pool on it stays alive while this is held. */
extern pthread_mutex_t registry_lock;
extern inferpool_pool *registered_pools;

#define FOR_EACH_POOL(name)                                                                        \
    for (inferpool_pool * (name) = registered_pools; (name); (name) = (name)->next)

void registry_add(inferpool_pool *pool);
void registry_remove(inferpool_pool *pool);

#endif
