/* Releases in the background, which hold the lock for one step at a time. */
#include "large/gaps.h"
#include "large/large.h"

#include <sched.h>

static void let_others_in(LargeHeap *heap) {
    large_unlock(heap);
    sched_yield();
    large_lock(heap);
}

bool large_tick(LargeHeap *heap) {
    large_lock(heap);
    shelves_clear(heap);
    bool waiting = frames_age(&heap->frames);
    if (gaps_age(heap))
        for (GapCursor cursor = {0, 0}; gaps_close_next(heap, &cursor);) {
            let_others_in(heap);
            shelves_free_idle(heap);
        }
    for (ReleaseCursor cursor = {0, SIZE_MAX}; frames_release_idle(&heap->frames, &cursor);)
        let_others_in(heap);
    large_tidy(heap);
    large_unlock(heap);
    return waiting;
}

size_t large_shed_gently(LargeHeap *heap, size_t bytes) {
    size_t released = 0;
    large_lock(heap);
    shelves_free_idle(heap);
    for (size_t step = 1; step && released < bytes; released += step) {
        step = smaller(bytes - released, FRAMES_PER_STEP * machine.frame);
        step = frames_shed_cached(&heap->frames, step, heap->frames.prealloc);
        let_others_in(heap);
    }
    large_unlock(heap);
    return released;
}
