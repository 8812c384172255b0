/* The order in which locks are taken. Debug builds assert it. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <pthread.h>

/* A thread takes a lock only while it holds none from further down. */
typedef enum LockRank {
    LOCK_SETUP,
    LOCK_SAMPLER,
    LOCK_RECORDER,
    LOCK_REGISTRY, /* its holder may take the same lock of several pools */
    LOCK_SPILL,
    LOCK_ADMISSION,
    LOCK_BUDGET,
    LOCK_FRAMES,
    LOCK_LARGE,
    LOCK_SHARD, /* several, the lowest first */
    LOCK_DEPOT,
    LOCK_FREE_LIST,
    LOCK_RELEASE_THREAD,
    LOCK_ACCOUNT,
    LOCK_LEDGER,
    LOCK_RANK_COUNT
} LockRank;

#ifdef INFERPOOL_CHECK_LOCKS
void lock_order_enter(LockRank rank);
void lock_order_leave(LockRank rank);
#else
#define lock_order_enter(rank) ((void)(rank))
#define lock_order_leave(rank) ((void)(rank))
#endif

static inline void mutex_lock(pthread_mutex_t *lock, LockRank rank) {
    lock_order_enter(rank);
    pthread_mutex_lock(lock);
}

static inline void mutex_unlock(pthread_mutex_t *lock, LockRank rank) {
    pthread_mutex_unlock(lock);
    lock_order_leave(rank);
}

/* For a lock that is held briefly: a waiter spins before it sleeps. */
static inline void mutex_init_spinning(pthread_mutex_t *lock) {
#ifdef PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP
    *lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
#else
    pthread_mutex_init(lock, NULL);
#endif
}

#endif
