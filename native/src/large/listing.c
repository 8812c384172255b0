#include "large/listing.h"

#include "large/gaps.h"

static void show_live(const LargeHeap *heap) {
    Beacon *beacon = heap->frames.budget->beacon;
    if (beacon)
        show(&beacon->large_live, peek(&heap->usage.live));
}

void large_list(LargeHeap *heap, Extent *block) {
    *region_block_at(block->region, block->start) = block;
    block->born = heap->ticks;
    block->forks = heap->forks;
    usage_add(&heap->usage, block->requested, block->size, block->tag);
    show_live(heap);
    heap->frames.recent_need = larger(heap->frames.recent_need, peek(&heap->usage.capacity));
}

void large_unlist(LargeHeap *heap, const Extent *block) {
    *region_block_at(block->region, block->start) = NULL;
    habits_note_end(&heap->habits, block);
    gaps_reopen(heap, block);
    usage_remove(&heap->usage, block->requested, block->size, block->tag);
    show_live(heap);
}

void large_remove(LargeHeap *heap, Extent *block) {
    heap->usage.frees++;
    large_unlist(heap, block);
    span_vacate(span_of(block));
    placement_free(&heap->placement, block);
}

static const Region *region_of(const LargeHeap *heap, uintptr_t address) {
    int slot = ranges_find(&heap->frames.ranges, address);
    return slot < 0 ? NULL : heap->frames.ranges.metadata[slot];
}

Extent *large_find(const LargeHeap *heap, uintptr_t address) {
    const Region *region = region_of(heap, address);
    if (!region)
        return NULL;
    /* A free needs the frame and the neighbours next, and these misses can overlap. */
    __builtin_prefetch(&region->frames[(address - region->start) >> machine.frame_shift]);
    Extent *block = *region_block_at(region, address);
    if (!block || block->start != address)
        return NULL;
    __builtin_prefetch(block->below);
    __builtin_prefetch(block->above);
    return block;
}

const Extent *large_find_around(const LargeHeap *heap, uintptr_t address) {
    const Region *region = region_of(heap, address);
    for (const Extent *each = region ? region->lowest : NULL; each; each = each->above)
        if (address - each->start < each->size)
            return each->state == EXTENT_BLOCK ? each : NULL;
    return NULL;
}
