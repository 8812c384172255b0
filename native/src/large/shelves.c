#include "large/shelves.h"

#include "large/listing.h"

#define FOR_EACH_STOCKED_SHELF(name, heap)                                                         \
    for (uint64_t lanes = (heap)->stocked_lanes; lanes; lanes &= lanes - 1)                        \
        for (Shelf * (name) = &(heap)->shelves[lowest_bit(lanes)]; (name); (name) = NULL)

static void settle(LargeHeap *heap, Shelf *shelf) {
    bump(&heap->usage.live, -peek(&shelf->freed_bytes));
    /* Last, for large_live. */
    atomic_store_explicit(&shelf->freed_bytes, 0, memory_order_release);
    large_show_live(heap);
}

static void free_idle(LargeHeap *heap, Shelf *shelf) {
    settle(heap, shelf);
    for (; shelf->filled_bins; shelf->filled_bins &= shelf->filled_bins - 1) {
        for (Extent **bin = &shelf->bins[lowest_bit(shelf->filled_bins)], *block; (block = *bin);) {
            *bin = block->next_idle;
            block->requested = 0;
            large_remove(heap, block);
        }
    }
    shelf->count = 0;
}

Extent *shelf_reuse(LargeHeap *heap, size_t lane, size_t size, inferpool_tag tag) {
    Shelf *shelf = &heap->shelves[lane];
    brief_lock(&shelf->lock, LOCK_SHELF);
    Extent *block = shelf_lend(shelf, size, tag);
    brief_unlock(&shelf->lock, LOCK_SHELF);
    if (block) {
        bump(&heap->usage.live, size);
        large_show_live(heap);
    }
    return block;
}

void shelf_free_idle(LargeHeap *heap, Shelf *shelf) {
    brief_lock(&shelf->lock, LOCK_SHELF);
    free_idle(heap, shelf);
    brief_unlock(&shelf->lock, LOCK_SHELF);
}

void shelves_free_idle(LargeHeap *heap) {
    FOR_EACH_STOCKED_SHELF (shelf, heap)
        shelf_free_idle(heap, shelf);
}

void shelves_settle(LargeHeap *heap) {
    FOR_EACH_STOCKED_SHELF (shelf, heap) {
        if (!peek(&shelf->freed_bytes))
            continue;
        brief_lock(&shelf->lock, LOCK_SHELF);
        settle(heap, shelf);
        brief_unlock(&shelf->lock, LOCK_SHELF);
    }
}

static void hand_over_counts(LargeHeap *heap, Shelf *shelf) {
    heap->usage.allocations += shelf->allocations;
    heap->usage.frees += shelf->frees;
    shelf->allocations = shelf->frees = 0;
    for (size_t tag = 0; tag < MAX_TAGS; tag++) {
        heap->usage.live_by_tag[tag] += shelf->live_by_tag[tag];
        shelf->live_by_tag[tag] = 0;
    }
}

void shelves_clear(LargeHeap *heap) {
    FOR_EACH_STOCKED_SHELF (shelf, heap) {
        brief_lock(&shelf->lock, LOCK_SHELF);
        free_idle(heap, shelf);
        hand_over_counts(heap, shelf);
        shelf->largest = 0;
        brief_unlock(&shelf->lock, LOCK_SHELF);
    }
    heap->stocked_lanes = 0;
}

void shelf_stock(LargeHeap *heap, size_t lane, Extent *block) {
    atomic_store_explicit(&block->ticket, live_ticket(lane), memory_order_relaxed);
    if (bit_get(&heap->stocked_lanes, lane))
        return;
    Shelf *shelf = &heap->shelves[lane];
    brief_lock(&shelf->lock, LOCK_SHELF);
    shelf->largest = budget_checks_reuse_from(heap->frames.budget) - 1;
    shelf->ticks = heap->ticks;
    shelf->forks = heap->forks;
    brief_unlock(&shelf->lock, LOCK_SHELF);
    bit_put(&heap->stocked_lanes, lane, true);
}

bool shelf_withdraw(LargeHeap *heap, Extent *block) {
    size_t ticket = peek(&block->ticket);
    if (ticket == NO_TICKET)
        return true;
    Shelf *shelf = &heap->shelves[lane_of_ticket(ticket)];
    brief_lock(&shelf->lock, LOCK_SHELF);
    bool is_live = !is_idle_ticket(peek(&block->ticket));
    if (is_live)
        atomic_store_explicit(&block->ticket, NO_TICKET, memory_order_relaxed);
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return is_live;
}

void shelves_after_fork_in_child(LargeHeap *heap) {
    /* They are empty, but a thread that the child lacks may have been looking into one. */
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        heap->shelves[lane].lock.held = 0;
}

size_t large_live(const LargeHeap *heap) {
    /* With the smaller total, a block that comes or goes meanwhile never counts. */
    size_t before = heap->usage.live, freed = 0;
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        freed += heap->shelves[lane].freed_bytes;
    return excess_over(smaller(before, heap->usage.live), freed);
}
