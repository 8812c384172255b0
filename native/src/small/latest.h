/* A shard's latest block. Freed and asked for again before anything else happens in the shard, as
 * a kernel's scratch buffer is, it never goes back to its slab. To the slab an idle block is a live
 * one, so whoever else locks the shard frees it first: see small_lock. */
#ifndef SMALL_LATEST_H
#define SMALL_LATEST_H

#include "base/checkers.h"
#include "small/small.h"

/* Under the shard's lock, for the block that it has just handed out. */
static inline void small_remember(Shard *shard, const BlockRequest *request,
                                  const BlockGrant *grant) {
    Latest *latest = &shard->latest;
    atomic_store_explicit(&latest->lent, grant->start, memory_order_relaxed);
    latest->size = request->size;
    latest->capacity = grant->capacity;
    latest->tag = request->tag;
}

/* These two take the shard's lock, after a look without it. */

static inline bool small_take_latest(Shard *shard, size_t size, inferpool_tag tag,
                                     BlockGrant *grant) {
    Latest *latest = &shard->latest;
    if (!peek(&latest->idle))
        return false;
    brief_lock(&shard->lock, LOCK_SHARD);
    uintptr_t start = peek(&latest->idle);
    bool taken = start && latest->size == size && latest->tag == tag;
    if (taken) {
        atomic_store_explicit(&latest->idle, 0, memory_order_relaxed);
        atomic_store_explicit(&latest->lent, start, memory_order_relaxed);
        bump(&shard->usage.live, size);
        shard->usage.allocations++;
        shard->usage.frees++;
        *grant = (BlockGrant){.start = start, .capacity = latest->capacity};
        checkers_note(start, latest->capacity, true);
    }
    brief_unlock(&shard->lock, LOCK_SHARD);
    return taken;
}

static inline bool small_put_back_latest(Shard *shard, uintptr_t address) {
    Latest *latest = &shard->latest;
    if (peek(&latest->lent) != address)
        return false;
    brief_lock(&shard->lock, LOCK_SHARD);
    bool is_latest = peek(&latest->lent) == address;
    if (is_latest) {
        atomic_store_explicit(&latest->lent, 0, memory_order_relaxed);
        atomic_store_explicit(&latest->idle, address, memory_order_relaxed);
        bump(&shard->usage.live, -latest->size);
        checkers_note(address, latest->capacity, false);
    }
    brief_unlock(&shard->lock, LOCK_SHARD);
    return is_latest;
}

#endif
