/* A lock that one thread takes all the time and others seldom. Taking and dropping it costs one
 * locked instruction, where a mutex costs two and two calls. Zeroed memory is an open lock. */
#ifndef BASE_BRIEF_LOCK_H
#define BASE_BRIEF_LOCK_H

#include "base/checkers.h"
#include "base/lock.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct BriefLock {
    atomic_uint held;
    atomic_bool has_sleeper;
} BriefLock;

__attribute__((noinline)) void brief_lock_wait(BriefLock *lock);
__attribute__((noinline)) void brief_lock_wake(BriefLock *lock);

static inline void brief_lock(BriefLock *lock, LockRank rank) {
    lock_order_enter(rank);
    if (__builtin_expect(atomic_exchange_explicit(&lock->held, 1, memory_order_acquire), false))
        brief_lock_wait(lock);
    checkers_note_lock(lock, true);
}

/* These two do not tell race detectors of the lock, so use them only if !checker_present. */

static inline bool brief_try_lock(BriefLock *lock, LockRank rank) {
    bool taken = !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
    if (taken)
        lock_order_enter(rank);
    return taken;
}

/* Returns whether brief_lock_wake must follow. */
static inline bool brief_unlock_silently(BriefLock *lock, LockRank rank) {
    lock_order_leave(rank);
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(&lock->has_sleeper, memory_order_relaxed);
}

static inline void brief_unlock(BriefLock *lock, LockRank rank) {
    checkers_note_lock(lock, false);
    if (__builtin_expect(brief_unlock_silently(lock, rank), false))
        brief_lock_wake(lock);
}

#endif
