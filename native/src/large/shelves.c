#include "large/shelves.h"

#include "large/listing.h"

static size_t position_in(const BlockStack *stack, const Extent *block) {
    size_t index = 0;
    while (index < stack->count && stack->blocks[index] != block)
        index++;
    return index;
}

static void forget_lent(Shelf *shelf, size_t index) {
    shelf->lent.blocks[index]->shelf = NULL;
    stack_remove(&shelf->lent, index);
}

static void free_idle(LargeHeap *heap, Shelf *shelf) {
    for (; shelf->idle.count; shelf->idle.count--) {
        Extent *block = shelf->idle.blocks[shelf->idle.count - 1];
        block->shelf = NULL;
        large_remove(heap, block);
    }
    /* Last, for large_live. */
    atomic_store_explicit(&shelf->idle_bytes, 0, memory_order_release);
}

void shelf_free_idle(LargeHeap *heap, size_t lane) {
    Shelf *shelf = &heap->shelves[lane];
    if (!peek(&shelf->idle_bytes))
        return;
    brief_lock(&shelf->lock, LOCK_SHELF);
    free_idle(heap, shelf);
    brief_unlock(&shelf->lock, LOCK_SHELF);
}

void shelves_free_idle(LargeHeap *heap) {
    for (uint64_t lanes = heap->stocked_lanes; lanes; lanes &= lanes - 1)
        shelf_free_idle(heap, lowest_bit(lanes));
}

void shelves_clear(LargeHeap *heap) {
    for (; heap->stocked_lanes; heap->stocked_lanes &= heap->stocked_lanes - 1) {
        Shelf *shelf = &heap->shelves[lowest_bit(heap->stocked_lanes)];
        brief_lock(&shelf->lock, LOCK_SHELF);
        free_idle(heap, shelf);
        while (shelf->lent.count)
            forget_lent(shelf, 0);
        heap->usage.allocations += shelf->reuses;
        heap->usage.frees += shelf->reuses;
        shelf->reuses = 0;
        brief_unlock(&shelf->lock, LOCK_SHELF);
    }
}

void shelf_stock(LargeHeap *heap, size_t lane, Extent *block) {
    Shelf *shelf = &heap->shelves[lane];
    brief_lock(&shelf->lock, LOCK_SHELF);
    /* Another thread of the lane may have put some back meanwhile. */
    free_idle(heap, shelf);
    if (shelf->lent.count == SHELF_BLOCKS)
        forget_lent(shelf, heap->usage.allocations % SHELF_BLOCKS);
    block->shelf = shelf;
    stack_push(&shelf->lent, block);
    brief_unlock(&shelf->lock, LOCK_SHELF);
    bit_put(&heap->stocked_lanes, lane, true);
}

bool shelf_withdraw(Extent *block) {
    Shelf *shelf = block->shelf;
    if (!shelf)
        return true;
    brief_lock(&shelf->lock, LOCK_SHELF);
    size_t index = position_in(&shelf->lent, block);
    bool lent = index < shelf->lent.count;
    if (lent)
        forget_lent(shelf, index);
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return lent;
}

bool shelf_has_idle(const Extent *block) {
    Shelf *shelf = block->shelf;
    if (!shelf)
        return false;
    brief_lock(&shelf->lock, LOCK_SHELF);
    bool idle = position_in(&shelf->idle, block) < shelf->idle.count;
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return idle;
}

void shelves_after_fork_in_child(LargeHeap *heap) {
    /* They are empty, but a thread that the child lacks may have been looking into one. */
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        heap->shelves[lane].lock.held = 0;
}

size_t large_live(const LargeHeap *heap) {
    /* With the smaller total, a block that comes or goes meanwhile never counts. */
    size_t before = heap->usage.live, idle = 0;
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        idle += heap->shelves[lane].idle_bytes;
    return excess_over(smaller(before, heap->usage.live), idle);
}
