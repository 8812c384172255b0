#include "pool/lookup.h"

#include "pool/interruptions.h"

bool inferpool_owns(const inferpool_pool *pool, const void *address) {
    return large_owns(&pool->large, (uintptr_t)address) ||
           depot_slab_at(&pool->small.depot, (uintptr_t)address) ||
           spill_owns(&pool->spill, (uintptr_t)address);
}

static bool find_small(Slab *slab, uintptr_t address, BlockInfo *block) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return false;
    bool found = small_find_around(slab, address, block);
    brief_unlock(&owner->lock, LOCK_SHARD);
    return found;
}

static bool find(inferpool_pool *pool, uintptr_t address, bool inside_too, BlockInfo *block) {
    Slab *slab = depot_slab_at(&pool->small.depot, address);
    if (slab)
        return find_small(slab, address, block) && (inside_too || block->start == address);
    if (!large_owns(&pool->large, address))
        return spill_find(&pool->spill, address, block) && (inside_too || block->start == address);
    /* A search by any address takes both locks, since a block that is still being backed has no
     * size or tag yet. */
    inside_too ? large_lock(&pool->large) : large_lock_blocks(&pool->large);
    const Extent *found =
        inside_too ? large_find_around(&pool->large, address) : large_find(&pool->large, address);
    found = found && !is_idle_list_mark(peek(&found->list_mark)) ? found : NULL;
    if (found)
        *block =
            (BlockInfo){found->start, found->asked_size, found->size, found->tag, found->guarded};
    inside_too ? large_unlock(&pool->large) : large_unlock_blocks(&pool->large);
    return found;
}

bool pool_describe(inferpool_pool *pool, uintptr_t address, BlockInfo *block) {
    return find(pool, address, false, block);
}

size_t inferpool_usable_size(inferpool_pool *pool, const void *block) {
    BlockInfo found;
    if (!pool_describe(pool, (uintptr_t)block, &found))
        return 0;
    return found.guarded ? found.size : found.capacity;
}

size_t inferpool_private_held_size(inferpool_pool *pool, const void *block) {
    const Extent *held = large_find(&pool->large, (uintptr_t)block);
    if (held)
        return held->guarded ? held->asked_size : held->size;
    BlockInfo spilled = {0};
    spill_find(&pool->spill, (uintptr_t)block, &spilled);
    return spilled.guarded ? spilled.size : spilled.capacity;
}

inferpool_status pool_report_misuse(inferpool_pool *pool, const char *action, uintptr_t address) {
    void *pointer = (void *)address;
    BlockInfo around;
    if (!inferpool_owns(pool, pointer))
        fail(INFERPOOL_ERROR_ARGUMENT, "cannot %s %p: it is not from this pool", action, pointer);
    else if (find(pool, address, true, &around))
        fail(INFERPOOL_ERROR_ARGUMENT, "cannot %s %p: it is %zu bytes inside a block", action,
             pointer, address - around.start);
    else
        fail(INFERPOOL_ERROR_ARGUMENT, "cannot %s %p: it is already free", action, pointer);
    print_last_error();
    return INFERPOOL_ERROR_ARGUMENT;
}
