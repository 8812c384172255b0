#include "small/small.h"

#include "base/checkers.h"

void small_init(SmallHeap *heap, Budget *budget) {
    heap->budget = budget;
    mutex_init_spinning(&heap->depot.lock);
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++)
        heap->shards[shard_index].idle = heap->idle[shard_index];
}

/* Returns a slot to its slab. The caller has cleared its record and deducted its live bytes. */
static void vacate(SmallHeap *heap, Shard *shard, Slab *slab, size_t slot) {
    if (slab->live == slab->slot_count)
        slab_push(&shard->open[slab->size_class], slab);
    slab_set_free(slab, slot, true);
    bump(&shard->usage.capacity, -(size_t)slab->slot_size);
    shard->usage.frees++;
    /* A class keeps its last slab, so that one block coming and going stays off the depot. */
    if (slab->live == 0 && (slab->previous || slab->next))
        small_return_slab(heap, shard, slab);
}

void small_free_idle(SmallHeap *heap, Shard *shard) {
    for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++) {
        while (shard->idle_counts[size_class]) {
            uintptr_t start = shard->idle[size_class][--shard->idle_counts[size_class]].start;
            Slab *slab = depot_slab_at(&heap->depot, start);
            vacate(heap, shard, slab, slab_slot_at(slab, start));
        }
    }
    shard->usage.allocations += shard->reuses;
    shard->usage.frees += shard->reuses;
    shard->reuses = 0;
}

void small_lock_shards(SmallHeap *heap) {
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        brief_lock(&heap->shards[i].lock, LOCK_SHARD);
        small_free_idle(heap, &heap->shards[i]);
    }
}

void small_unlock_shards(SmallHeap *heap) {
    for (size_t i = 0; i < SHARD_COUNT; i++)
        brief_unlock(&heap->shards[i].lock, LOCK_SHARD);
}

static size_t class_for(const BlockSpec *spec) {
    size_t size = larger(spec_footprint(spec), spec->alignment);
    /* Slots whose size is a power of two are aligned to it. */
    if (spec->alignment > MIN_ALIGNMENT)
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

static void hand_out(Shard *shard, Slab *slab, size_t slot, const BlockSpec *spec, NewBlock *made) {
    slab_set_free(slab, slot, false);
    if (slab->live == slab->slot_count)
        slab_unlink(&shard->open[slab->size_class], slab);
    slab->records[slot] = (SlotRecord){(uint16_t)spec->size, (uint8_t)spec->tag,
                                       spec->guarded ? SLOT_GUARDED : SLOT_LIVE};
    usage_add(&shard->usage, spec->size, slab->slot_size, spec->tag);
    shard->usage.allocations++;
    *made = (NewBlock){.start = slab_slot_start(slab, slot),
                       .capacity = slab->slot_size,
                       .stale_head = slab->slot_size};
    checkers_note(made->start, made->capacity, true);
}

bool small_take_warm(Shard *shard, const BlockSpec *spec, NewBlock *made) {
    Slab *slab = shard->open[class_for(spec)];
    if (!slab)
        return false;
    size_t slot = slab_first_free(slab);
    if (slab_slot_pages(slab, slot) & ~slab->backed)
        return false;
    hand_out(shard, slab, slot, spec, made);
    return true;
}

inferpool_status small_allocate(SmallHeap *heap, Shard *shard, const BlockSpec *spec,
                                Credit *credit, NewBlock *made) {
    if (small_take_warm(shard, spec, made))
        return INFERPOOL_OK;
    /* Idle blocks must not make the heap grow. */
    small_free_idle(heap, shard);
    size_t size_class = class_for(spec);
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
    hand_out(shard, slab, slot, spec, made);
    made->grown = grown;
    return INFERPOOL_OK;
}

bool small_find_around(const Slab *slab, uintptr_t address, BlockInfo *block) {
    size_t slot = slab_slot_at(slab, address);
    SlotRecord record = slab->records[slot];
    if (record.state == SLOT_UNUSED)
        return false;
    *block = (BlockInfo){slab_slot_start(slab, slot), record.size, slab->slot_size, record.tag,
                         record.state == SLOT_GUARDED};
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
    usage_remove(&shard->usage, block.size, 0, block.tag);
    size_t slot = slab_slot_at(slab, address);
    slab->records[slot] = (SlotRecord){0};
    vacate(heap, shard, slab, slot);
    return true;
}

void small_resize(Shard *shard, Slab *slab, const BlockInfo *block, size_t size) {
    slab->records[slab_slot_at(slab, block->start)].size = (uint16_t)size;
    usage_add(&shard->usage, size - block->size, 0, block->tag);
}
