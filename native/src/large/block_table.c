#include "large/block_table.h"

void large_show_live(const LargeHeap *heap) {
    StatsPage *stats_page = heap->frames.budget->stats_page;
    if (stats_page)
        page_store(&stats_page->large_live, peek(&heap->usage.live));
}

void large_count(LargeHeap *heap, const Extent *block) {
    usage_add(&heap->usage, block->asked_size, block->size, block->tag);
    large_show_live(heap);
}

void large_list(LargeHeap *heap, Extent *block) {
    *region_block_at(block->region, block->start) = block;
    atomic_store_explicit(&block->start_tick, heap->ticks, memory_order_relaxed);
    block->forks = heap->forks;
}

void large_unlist(LargeHeap *heap, const Extent *block) {
    *region_block_at(block->region, block->start) = NULL;
    size_history_note_end(&heap->size_history, block);
    promotion_note_end(&heap->promotion, block);
}

void large_remove(LargeHeap *heap, Extent *block) {
    large_unlist(heap, block);
    usage_remove(&heap->usage, block->asked_size, block->size, block->tag);
    large_show_live(heap);
    span_vacate(span_of(block));
    placement_free(&heap->placement, block);
}

Extent *large_find(const LargeHeap *heap, uintptr_t address) {
    Extent *block = large_block_near(heap, address);
    return block && block->start == address ? block : NULL;
}

const Extent *large_find_around(const LargeHeap *heap, uintptr_t address) {
    const Region *region = large_region_of(heap, address);
    for (const Extent *each = region ? region->lowest : NULL; each; each = each->above)
        if (address - each->start < each->size)
            return each->state == EXTENT_BLOCK ? each : NULL;
    return NULL;
}
