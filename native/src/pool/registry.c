#include "pool/registry.h"

pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
inferpool_pool *registered_pools;

void registry_add(inferpool_pool *pool) {
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    pool->next = registered_pools;
    registered_pools = pool;
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}

void registry_remove(inferpool_pool *pool) {
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    inferpool_pool **link = &registered_pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}
