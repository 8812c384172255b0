/* The order in which locks are taken. Debug builds assert it. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <pthread.h>

/* A thread takes a lock only while it holds none from further down. */
typedef enum LockRank {
    LOCK_SETUP,          /* the default pool's creation, changes of settings, and forks */
    LOCK_SAMPLER,        /* the profile's thread */
    LOCK_RECORDER,       /* the profile's file */
    LOCK_REGISTRY,       /* the list of pools; its holder may take one lock of several pools */
    LOCK_SPILL_GATE,     /* keeps a fork from meeting a spilled file that is half made */
    LOCK_SPILL,          /* all pools' tables of blocks on disk; not held while the disk works */
    LOCK_ADMISSION,      /* the queue of requests, and their measured needs */
    LOCK_BUDGET,         /* the open credit, under a limit */
    LOCK_FRAMES,         /* adding, moving and releasing the large heap's memory */
    LOCK_LARGE,          /* the large heap's records */
    LOCK_SHARD,          /* a shard's small blocks; several, the lowest first */
    LOCK_DEPOT,          /* empty slabs */
    LOCK_FREE_LIST,      /* a shard's idle large blocks */
    LOCK_RELEASE_THREAD, /* starting and waking it */
    LOCK_ACCOUNT,        /* the figures that this process writes in the ledger */
    LOCK_LEDGER,         /* its membership of a group */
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
