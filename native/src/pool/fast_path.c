/* The public calls, and their fastest case: a small block that is left idle and taken again. That
 * case makes only tail calls, so it saves no registers. All else goes on to reuse.c and free.c. */
#include "pool/free.h"
#include "pool/release_thread.h"
#include "pool/reuse.h"
#include "pool/stats.h"
#include "small/idle.h"

#define ENTRY __attribute__((flatten))
#define USUALLY(condition) __builtin_expect(!!(condition), true)

/* Makes the compiler keep a pointer in one register. It would otherwise recompute it for each
 * field, which takes more. */
static void *kept(void *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

static bool is_quick(const inferpool_pool *pool) {
    return !atomic_load_explicit(&pool->needs_slow_path, memory_order_relaxed) &&
           !pool_is_traced(pool);
}

OFF_THE_WARM_PATH static inferpool_status wake_waiter(Shard *shard) {
    brief_lock_wake(&shard->lock);
    return INFERPOOL_OK;
}

static inferpool_status unlock(Shard *shard) {
    return USUALLY(!brief_unlock_silently(&shard->lock, LOCK_SHARD)) ? INFERPOOL_OK
                                                                     : wake_waiter(shard);
}

/* These two slow exits take few arguments, so that the fast path need not move any between
 * registers. */

OFF_THE_WARM_PATH static inferpool_status allocate_plainly(inferpool_pool *pool, size_t size,
                                                           size_t alignment, inferpool_tag tag,
                                                           void **block) {
    return pool_allocate_warm(pool, size, alignment, tag, 0, block, NULL);
}

OFF_THE_WARM_PATH static inferpool_status allocate_after_all(inferpool_pool *pool, size_t size,
                                                             Shard *locked, inferpool_tag tag,
                                                             void **block) {
    unlock(locked);
    return pool_allocate_warm(pool, size, 0, tag, 0, block, NULL);
}

static Shard *lock_own_shard(inferpool_pool *pool, size_t size, size_t alignment,
                             inferpool_tag tag) {
    size_t dealt = assigned_shard(own_shard_entry());
    if (!USUALLY(size - 1 < LARGE_MIN - 1 && !(alignment & ~MIN_ALIGNMENT) && dealt &&
                 tag_is_known(tag) && is_quick(pool)))
        return NULL;
    Shard *shard = kept(&pool->small.shards[dealt - 1]);
    return USUALLY(brief_try_lock(&shard->lock, LOCK_SHARD)) ? shard : NULL;
}

/* Takes an idle block, unless that would change the counters that threads share: the peak or the
 * estimate of live bytes. */
static bool take_idle(const inferpool_pool *pool, Shard *shard, size_t size, inferpool_tag tag,
                      void **block, size_t *capacity) {
    size_t drift = shard_drift(shard) + size;
    NewBlock made;
    if (!USUALLY((ptrdiff_t)drift <= (ptrdiff_t)LIVE_DRIFT && pool_peak_covers(pool, drift) &&
                 small_take_idle(shard, size, tag, &made)))
        return false;
    *block = (void *)made.start;
    if (capacity)
        *capacity = made.capacity;
    return true;
}

ENTRY inferpool_status inferpool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                                          inferpool_tag tag, void **block) {
    Shard *shard = lock_own_shard(pool, size, alignment, tag);
    if (!shard)
        return allocate_plainly(pool, size, alignment, tag, block);
    return take_idle(pool, shard, size, tag, block, NULL)
               ? unlock(shard)
               : allocate_after_all(pool, size, shard, tag, block);
}

ENTRY inferpool_status inferpool_allocate_with(inferpool_pool *pool, size_t size, size_t alignment,
                                               inferpool_tag tag, unsigned options, void **block,
                                               size_t *capacity) {
    Shard *shard =
        options & ~OPTIONS_FOR_NEW_MEMORY ? NULL : lock_own_shard(pool, size, alignment, tag);
    if (shard) {
        if (take_idle(pool, shard, size, tag, block, capacity))
            return unlock(shard);
        unlock(shard);
    }
    return pool_allocate_warm(pool, size, alignment, tag, options, block, capacity);
}

ENTRY inferpool_status inferpool_allocate_at_least(inferpool_pool *pool, size_t size,
                                                   size_t alignment, inferpool_tag tag,
                                                   void **block, size_t *capacity) {
    return inferpool_allocate_with(pool, size, alignment, tag, 0, block, capacity);
}

OFF_THE_WARM_PATH static inferpool_status free_after_all(inferpool_pool *pool, void *block,
                                                         Shard *locked) {
    unlock(locked);
    return pool_free(pool, block);
}

OFF_THE_WARM_PATH static inferpool_status unlock_and_watch(inferpool_pool *pool, Shard *locked) {
    unlock(locked);
    release_thread_watch(pool);
    return INFERPOOL_OK;
}

ENTRY inferpool_status inferpool_free(inferpool_pool *pool, void *block) {
    Slab *slab = kept(depot_newest_slab_at(&pool->small.depot, (uintptr_t)block));
    Shard *owner = slab ? slab->owner : NULL;
    if (!USUALLY(owner && brief_try_lock(&owner->lock, LOCK_SHARD)))
        return pool_free(pool, block);
    /* Tested under the shard's lock: whoever changes these conditions then takes that lock and
     * frees all idle blocks. */
    if (!USUALLY(slab->owner == owner && is_quick(pool) && !budget_excess(&pool->budget) &&
                 small_leave_idle(owner, slab, (uintptr_t)block)))
        return free_after_all(pool, block, owner);
    bool is_watched = atomic_load_explicit(&pool->watched, memory_order_relaxed);
    return USUALLY(is_watched) ? unlock(owner) : unlock_and_watch(pool, owner);
}
