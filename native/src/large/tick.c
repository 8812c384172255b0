/* Work that no allocation is waiting for. */
#include "large/large.h"

#include <sched.h>

static void let_others_in(LargeHeap *heap) {
    large_unlock(heap);
    sched_yield();
    large_lock_yielding(heap);
}

bool large_tick(LargeHeap *heap) {
    large_lock_yielding(heap);
    free_lists_clear(heap);
    bool waiting = frames_age(&heap->frames);
    heap->ticks++;
    size_t resident = heap->frames.resident;
    for (ReleaseCursor cursor = {0, SIZE_MAX}; frames_release_idle(&heap->frames, &cursor);)
        let_others_in(heap);
    if (!waiting || heap->frames.resident < resident)
        heap->frames.high_water = heap->frames.resident;
    large_tidy(heap);
    large_unlock(heap);
    return waiting;
}

bool large_promote(LargeHeap *heap) {
    if (!promotion_is_pending(&heap->promotion))
        return false;
    large_lock(heap);
    promotion_look(&heap->promotion, &heap->frames);
    large_unlock(heap);
    return promotion_is_pending(&heap->promotion);
}

size_t large_evict(LargeHeap *heap, size_t bytes) {
    large_lock_yielding(heap);
    free_lists_free_idle(heap);
    size_t released = frames_evict_cached(&heap->frames, bytes, heap->frames.prealloc);
    large_unlock(heap);
    return released;
}

void large_evict_for_unwritten(LargeHeap *heap) {
    if (!peek(&heap->frames.growth_to_check))
        return;
    large_lock_yielding(heap);
    free_lists_free_idle(heap);
    frames_evict_for_unwritten(&heap->frames);
    large_unlock(heap);
}

size_t large_evict_in_steps(LargeHeap *heap, size_t bytes) {
    size_t released = 0;
    for (size_t step = 1; step && released < bytes; released += step) {
        step = large_evict(heap, smaller(bytes - released, FRAMES_PER_STEP * machine.frame));
        sched_yield();
    }
    return released;
}
