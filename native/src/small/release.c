/* Giving the small heap's unused pages back. */
#include "small/small.h"

/* A slab's first tick only notes that it was used, so it is due at one more than the window. */
#define DUE (TICKS_PER_WINDOW + 1)
#define SLABS_PER_STEP 16

/* Slabs that are off their lists, so that nothing is allocated from them during their release. */
typedef struct Batch {
    size_t count;
    Slab *slabs[SLABS_PER_STEP];
    uint64_t pages[SLABS_PER_STEP];
    bool empty[SLABS_PER_STEP];
} Batch;

/* Moves a slab from its list to the batch, and returns its spare bytes. */
static size_t gather(Batch *batch, Slab **list, Slab *slab) {
    slab_unlink(list, slab);
    /* With no neighbours it looks like the last slab of its class, so a free meanwhile does not
     * return it to the depot. */
    slab->previous = slab->next = NULL;
    batch->slabs[batch->count] = slab;
    batch->empty[batch->count] = slab->live == 0;
    batch->pages[batch->count] = slab_spare_pages(slab);
    return bytes_of_pages(batch->pages[batch->count++]);
}

static void gather_due(Batch *batch, Slab **list) {
    for (Slab *each = *list, *next; each && batch->count < SLABS_PER_STEP; each = next) {
        next = each->next;
        if (each->idle_ticks == DUE) {
            each->idle_ticks++;
            gather(batch, list, each);
        }
    }
}

static void discard(Batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        batch->pages[i] = slab_discard(batch->slabs[i], batch->pages[i]);
        if (batch->empty[i])
            slab_discard_records(batch->slabs[i]);
    }
}

/* The depot is locked, but not during the system calls. */
static size_t release_from_depot(SmallHeap *heap, Batch *batch) {
    Depot *depot = &heap->depot;
    mutex_unlock(&depot->lock, LOCK_DEPOT);
    discard(batch);
    mutex_lock(&depot->lock, LOCK_DEPOT);
    size_t released = 0;
    for (size_t i = 0; i < batch->count; i++) {
        bump(&depot->warm_bytes, -bytes_of_pages(batch->slabs[i]->backed));
        released += slab_refund(batch->slabs[i], heap->budget, batch->pages[i]);
        depot_give(depot, batch->slabs[i]);
    }
    return released;
}

size_t small_evict_depot(SmallHeap *heap, size_t bytes) {
    Depot *depot = &heap->depot;
    size_t released = 0;
    mutex_lock(&depot->lock, LOCK_DEPOT);
    for (size_t step = 1; step && released < bytes && depot->warm; released += step) {
        Batch batch = {0};
        for (size_t due = released; due < bytes && depot->warm && batch.count < SLABS_PER_STEP;)
            due += gather(&batch, &depot->warm, depot->warm);
        step = release_from_depot(heap, &batch);
    }
    mutex_unlock(&depot->lock, LOCK_DEPOT);
    return released;
}

static size_t evict_slab(SmallHeap *heap, Shard *shard, Slab *slab) {
    size_t released = slab_release_spare(slab, heap->budget);
    if (slab->live == 0) {
        slab_discard_records(slab);
        small_return_slab(heap, shard, slab);
    }
    return released;
}

size_t small_evict(SmallHeap *heap, size_t bytes) {
    size_t released = small_evict_depot(heap, bytes);
    for (Shard *shard = heap->shards; shard < heap->shards + SHARD_COUNT; shard++)
        for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++)
            for (Slab *each = shard->open[size_class], *next; each && released < bytes;
                 each = next) {
                next = each->next;
                released += evict_slab(heap, shard, each);
            }
    return released;
}

bool small_evict_slab(SmallHeap *heap, Slab *slab) {
    Shard *owner = small_lock_owner(slab);
    if (!owner)
        return false;
    slab_release_spare(slab, heap->budget);
    brief_unlock(&owner->lock, LOCK_SHARD);
    return true;
}

static bool release_due_in_shard(SmallHeap *heap, Shard *shard) {
    Batch batch = {0};
    brief_lock(&shard->lock, LOCK_SHARD);
    for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++)
        gather_due(&batch, &shard->open[size_class]);
    brief_unlock(&shard->lock, LOCK_SHARD);
    discard(&batch);
    brief_lock(&shard->lock, LOCK_SHARD);
    for (size_t i = 0; i < batch.count; i++) {
        Slab *slab = batch.slabs[i];
        slab_refund(slab, heap->budget, batch.pages[i]);
        slab_push(&shard->open[slab->size_class], slab);
        if (slab->live == 0)
            small_return_slab(heap, shard, slab);
    }
    brief_unlock(&shard->lock, LOCK_SHARD);
    return batch.count == SLABS_PER_STEP;
}

bool small_release_due(SmallHeap *heap) {
    bool more = false;
    for (size_t i = 0; i < SHARD_COUNT; i++)
        more |= release_due_in_shard(heap, &heap->shards[i]);
    Batch batch = {0};
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    gather_due(&batch, &heap->depot.warm);
    release_from_depot(heap, &batch);
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
    return more || batch.count == SLABS_PER_STEP;
}

static bool age(Slab *list) {
    bool waiting = false;
    for (Slab *each = list; each; each = each->next) {
        each->idle_ticks += each->idle_ticks < DUE;
        waiting |= each->idle_ticks < DUE;
    }
    return waiting;
}

bool small_age(SmallHeap *heap) {
    bool waiting = false;
    for (Shard *shard = heap->shards; shard < heap->shards + SHARD_COUNT; shard++) {
        brief_lock(&shard->lock, LOCK_SHARD);
        small_free_idle(heap, shard);
        for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++)
            waiting |= age(shard->open[size_class]);
        brief_unlock(&shard->lock, LOCK_SHARD);
    }
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    waiting |= age(heap->depot.warm);
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
    return waiting;
}
