/* Giving the small heap's unused pages back. */
#include "small/small.h"

static size_t shed_slab(SmallHeap *heap, Shard *shard, Slab *slab) {
    size_t released = slab_release_spare(slab, heap->budget);
    if (slab->live == 0)
        small_return_slab(heap, shard, slab);
    return released;
}

static size_t release_from_depot(SmallHeap *heap, size_t bytes, size_t idle_ticks) {
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    size_t released = depot_release(&heap->depot, heap->budget, bytes, idle_ticks);
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
    return released;
}

size_t small_shed_depot(SmallHeap *heap, size_t bytes) {
    return release_from_depot(heap, bytes, 0);
}

size_t small_shed(SmallHeap *heap, size_t bytes) {
    size_t released = small_shed_depot(heap, bytes);
    for (Shard *shard = heap->shards; shard < heap->shards + LANE_COUNT; shard++)
        for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++)
            for (Slab *each = shard->open[size_class], *next; each && released < bytes;
                 each = next) {
                next = each->next;
                released += shed_slab(heap, shard, each);
            }
    return released;
}

void small_shed_slab(SmallHeap *heap, Slab *slab) {
    Shard *owner = small_lock_owner(heap, slab);
    if (!owner) {
        small_shed_depot(heap, SLAB_SIZE);
        return;
    }
    slab_release_spare(slab, heap->budget);
    brief_unlock(&owner->lock, LOCK_SHARD);
}

/* A slab's first tick only notes that it was used, so it is due at one more than the window. */
#define DUE (TICKS_PER_WINDOW + 1)
/* The depot is released in steps, so that an allocation never waits long for its lock. */
#define DEPOT_STEP (16 * SLAB_SIZE)

static bool tick_shard(SmallHeap *heap, Shard *shard) {
    bool waiting = false;
    small_lock(heap, shard);
    for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++) {
        for (Slab *each = shard->open[size_class], *next; each; each = next) {
            next = each->next;
            if (each->idle_ticks == DUE)
                continue;
            if (++each->idle_ticks == DUE)
                shed_slab(heap, shard, each);
            else
                waiting = true;
        }
    }
    brief_unlock(&shard->lock, LOCK_SHARD);
    return waiting;
}

bool small_tick(SmallHeap *heap) {
    bool waiting = false;
    for (size_t i = 0; i < LANE_COUNT; i++)
        waiting |= tick_shard(heap, &heap->shards[i]);
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    for (Slab *each = heap->depot.warm; each; each = each->next) {
        each->idle_ticks += each->idle_ticks < DUE;
        waiting |= each->idle_ticks < DUE;
    }
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
    while (release_from_depot(heap, DEPOT_STEP, DUE) >= DEPOT_STEP) {
    }
    return waiting;
}
