#include "large/free_lists.h"

#include "large/block_table.h"

#define FOR_EACH_STOCKED_FREE_LIST(name, heap)                                                     \
    for (uint64_t shards = (heap)->open_lists; shards; shards &= shards - 1)                       \
        for (FreeList * (name) = &(heap)->free_lists[lowest_bit(shards)]; (name); (name) = NULL)

static void settle(LargeHeap *heap, FreeList *list) {
    bump(&heap->usage.live, -peek(&list->freed_bytes));
    /* Cleared after the heap's counter is lowered, so that large_live, which has no lock, never
     * reads too high. */
    atomic_store_explicit(&list->freed_bytes, 0, memory_order_release);
    large_show_live(heap);
}

static void free_idle(LargeHeap *heap, FreeList *list) {
    settle(heap, list);
    for (; list->filled_bins; list->filled_bins &= list->filled_bins - 1) {
        for (Extent **bin = &list->bins[lowest_bit(list->filled_bins)], *block; (block = *bin);) {
            *bin = block->next_idle;
            block->asked_size = 0;
            large_remove(heap, block);
        }
    }
    list->count = 0;
}

Extent *free_list_reuse(LargeHeap *heap, size_t shard_index, size_t size, inferpool_tag tag) {
    FreeList *list = &heap->free_lists[shard_index];
    brief_lock(&list->lock, LOCK_FREE_LIST);
    Extent *block = free_list_pop(list, size, tag);
    brief_unlock(&list->lock, LOCK_FREE_LIST);
    if (block) {
        bump(&heap->usage.live, size);
        large_show_live(heap);
    }
    return block;
}

void free_list_free_idle(LargeHeap *heap, FreeList *list) {
    brief_lock(&list->lock, LOCK_FREE_LIST);
    free_idle(heap, list);
    brief_unlock(&list->lock, LOCK_FREE_LIST);
}

void free_lists_free_idle(LargeHeap *heap) {
    FOR_EACH_STOCKED_FREE_LIST(list, heap)
    free_list_free_idle(heap, list);
}

void free_lists_settle(LargeHeap *heap) {
    FOR_EACH_STOCKED_FREE_LIST(list, heap) {
        if (!peek(&list->freed_bytes))
            continue;
        brief_lock(&list->lock, LOCK_FREE_LIST);
        settle(heap, list);
        brief_unlock(&list->lock, LOCK_FREE_LIST);
    }
}

static void hand_over_counts(LargeHeap *heap, FreeList *list) {
    heap->usage.allocations += list->allocations;
    heap->usage.frees += list->frees;
    list->allocations = list->frees = 0;
    for (size_t tag = 0; tag < MAX_TAGS; tag++) {
        heap->usage.live_by_tag[tag] += list->live_by_tag[tag];
        list->live_by_tag[tag] = 0;
    }
}

void free_lists_clear(LargeHeap *heap) {
    FOR_EACH_STOCKED_FREE_LIST(list, heap) {
        brief_lock(&list->lock, LOCK_FREE_LIST);
        free_idle(heap, list);
        hand_over_counts(heap, list);
        list->largest = 0;
        brief_unlock(&list->lock, LOCK_FREE_LIST);
    }
    heap->open_lists = 0;
}

void free_list_enrol(LargeHeap *heap, size_t shard_index, Extent *block) {
    atomic_store_explicit(&block->list_mark, live_list_mark(shard_index), memory_order_relaxed);
    if (bit_get(&heap->open_lists, shard_index))
        return;
    FreeList *list = &heap->free_lists[shard_index];
    brief_lock(&list->lock, LOCK_FREE_LIST);
    list->largest = budget_checks_reuse_from(heap->frames.budget) - 1;
    list->ticks = heap->ticks;
    list->forks = heap->forks;
    brief_unlock(&list->lock, LOCK_FREE_LIST);
    bit_put(&heap->open_lists, shard_index, true);
}

bool free_list_unenrol(LargeHeap *heap, Extent *block) {
    size_t list_mark = peek(&block->list_mark);
    if (list_mark == NO_LIST_MARK)
        return true;
    FreeList *list = &heap->free_lists[shard_of_list_mark(list_mark)];
    brief_lock(&list->lock, LOCK_FREE_LIST);
    bool is_live = !is_idle_list_mark(peek(&block->list_mark));
    if (is_live)
        atomic_store_explicit(&block->list_mark, NO_LIST_MARK, memory_order_relaxed);
    brief_unlock(&list->lock, LOCK_FREE_LIST);
    return is_live;
}

void free_lists_after_fork_in_child(LargeHeap *heap) {
    /* The lists are empty, but a thread that the child does not have may have held a list's lock at
     * the fork. */
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++)
        heap->free_lists[shard_index].lock.held = 0;
}

size_t large_live(const LargeHeap *heap) {
    /* The total is read twice and the smaller one used, so that a block which comes or goes
     * meanwhile is left out. */
    size_t before = heap->usage.live, freed = 0;
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++)
        freed += heap->free_lists[shard_index].freed_bytes;
    return excess_over(smaller(before, heap->usage.live), freed);
}
