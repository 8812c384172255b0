#include "small/small.h"

#include "base/checkers.h"

void small_init(SmallHeap *heap, Budget *budget) {
    heap->budget = budget;
    mutex_init_spinning(&heap->depot.lock);
}

/* All of a free but for the live bytes, which an idle block has already left. */
static void vacate(SmallHeap *heap, Shard *shard, Slab *slab, const BlockInfo *block) {
    if (slab->live == slab->slot_count)
        slab_push(&shard->open[slab->size_class], slab);
    slab_set_free(slab, slab_slot_at(slab, block->start), true);
    bump(&shard->usage.capacity, -block->capacity);
    shard->usage.live_by_tag[block->tag] -= block->size;
    shard->usage.frees++;
    /* A class keeps its last slab, so that one block coming and going stays off the depot. */
    if (slab->live == 0 && (slab->previous || slab->next))
        small_return_slab(heap, shard, slab);
}

OFF_THE_WARM_PATH static void free_idle(SmallHeap *heap, Shard *shard) {
    Latest *latest = &shard->latest;
    BlockInfo block = {peek(&latest->idle), latest->size, latest->capacity, latest->tag, false};
    atomic_store_explicit(&latest->idle, 0, memory_order_relaxed);
    vacate(heap, shard, depot_slab_at(&heap->depot, block.start), &block);
}

void small_lock(SmallHeap *heap, Shard *shard) {
    brief_lock(&shard->lock, LOCK_SHARD);
    atomic_store_explicit(&shard->latest.lent, 0, memory_order_relaxed);
    if (peek(&shard->latest.idle))
        free_idle(heap, shard);
}

void small_lock_shards(SmallHeap *heap) {
    for (size_t i = 0; i < LANE_COUNT; i++)
        small_lock(heap, &heap->shards[i]);
}

void small_unlock_shards(SmallHeap *heap) {
    for (size_t i = 0; i < LANE_COUNT; i++)
        brief_unlock(&heap->shards[i].lock, LOCK_SHARD);
}

Shard *small_lock_owner(SmallHeap *heap, Slab *slab) {
    for (Shard *owner; (owner = slab->owner);) {
        small_lock(heap, owner);
        if (slab->owner == owner)
            return owner;
        brief_unlock(&owner->lock, LOCK_SHARD);
    }
    return NULL;
}

static size_t class_for(const BlockRequest *request) {
    size_t size = larger(request_footprint(request), request->alignment);
    /* Slots whose size is a power of two are aligned to it. */
    if (request->alignment > MIN_ALIGNMENT)
        size = (size_t)2 << highest_bit(size - 1);
    return size_class_of(size);
}

static Slab *adopt_slab(SmallHeap *heap, Shard *shard, size_t size_class) {
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    Slab *adopted = depot_take(&heap->depot);
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
    if (!adopted)
        return NULL;
    slab_format(adopted, size_class);
    slab_push(&shard->open[size_class], adopted);
    adopted->owner = shard;
    return adopted;
}

static void hand_out(Shard *shard, Slab *slab, size_t slot, const BlockRequest *request,
                     BlockGrant *grant) {
    slab_set_free(slab, slot, false);
    if (slab->live == slab->slot_count)
        slab_unlink(&shard->open[slab->size_class], slab);
    slab->records[slot] =
        (SlotRecord){(uint16_t)request->size, (uint8_t)request->tag, request->guarded};
    usage_add(&shard->usage, request->size, slab->slot_size, request->tag);
    shard->usage.allocations++;
    *grant = (BlockGrant){.start = slab_slot_start(slab, slot),
                          .capacity = slab->slot_size,
                          .stale_head = slab->slot_size};
    checkers_note(grant->start, grant->capacity, true);
}

bool small_take_warm(Shard *shard, const BlockRequest *request, BlockGrant *grant) {
    Slab *slab = shard->open[class_for(request)];
    if (!slab)
        return false;
    size_t slot = slab_first_free(slab);
    if (slab_slot_pages(slab, slot) & ~slab->backed)
        return false;
    hand_out(shard, slab, slot, request, grant);
    return true;
}

inferpool_status small_allocate(SmallHeap *heap, Shard *shard, const BlockRequest *request,
                                Credit *credit, BlockGrant *grant) {
    size_t size_class = class_for(request);
    Slab *slab = shard->open[size_class];
    if (!slab)
        slab = adopt_slab(heap, shard, size_class);
    if (!slab)
        return INFERPOOL_ERROR_NO_MEMORY;
    size_t slot = slab_first_free(slab);
    uint64_t new_pages = slab_slot_pages(slab, slot) & ~slab->backed;
    size_t grown = new_pages ? bytes_of_pages(new_pages) : 0;
    if (grown && !budget_spend(heap->budget, credit, grown)) {
        credit->need = (Need){grown, grown};
        return INFERPOOL_ERROR_LIMIT;
    }
    slab->backed |= new_pages;
    hand_out(shard, slab, slot, request, grant);
    grant->grown = grown;
    return INFERPOOL_OK;
}

bool small_find_around(const Slab *slab, uintptr_t address, BlockInfo *block) {
    size_t slot = slab_slot_at(slab, address);
    if (slot >= slab->slot_count || bit_get(slab->free, slot))
        return false;
    SlotRecord record = slab->records[slot];
    *block = (BlockInfo){slab_slot_start(slab, slot), record.size, slab->slot_size, record.tag,
                         record.guarded};
    return true;
}

void small_return_slab(SmallHeap *heap, Shard *shard, Slab *empty) {
    slab_unlink(&shard->open[empty->size_class], empty);
    empty->owner = NULL;
    mutex_lock(&heap->depot.lock, LOCK_DEPOT);
    depot_give(&heap->depot, empty);
    mutex_unlock(&heap->depot.lock, LOCK_DEPOT);
}

bool small_free(SmallHeap *heap, Shard *shard, Slab *slab, uintptr_t address) {
    BlockInfo block;
    if (!small_find_around(slab, address, &block) || block.start != address)
        return false;
    checkers_note(block.start, block.capacity, false);
    bump(&shard->usage.live, -block.size);
    vacate(heap, shard, slab, &block);
    return true;
}

void small_resize(Shard *shard, Slab *slab, const BlockInfo *block, size_t size) {
    slab->records[slab_slot_at(slab, block->start)].size = (uint16_t)size;
    usage_add(&shard->usage, size - block->size, 0, block->tag);
}
