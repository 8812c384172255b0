#include "large/large.h"

#include "base/checkers.h"

/* A zeroed request of this size takes fresh pages, which cost nothing until they are touched.
 * A smaller one clears warm frames, which is faster than faulting. */
#define FRESH_ZEROS_MIN ((size_t)16 << 20)

void large_init(LargeHeap *heap, Budget *budget) {
    mutex_init_spinning(&heap->lock);
    heap->frames.budget = budget;
}

void large_lock(LargeHeap *heap) {
    mutex_lock(&heap->lock, LOCK_LARGE);
    heap->locked_at_ns = heap->timed ? os_now_ns() : 0;
}

void large_unlock(LargeHeap *heap) {
    if (heap->locked_at_ns) {
        uint64_t held = os_now_ns() - heap->locked_at_ns;
        heap->lock_times.holds++;
        heap->lock_times.total_ns += held;
        heap->lock_times.longest_ns = larger(heap->lock_times.longest_ns, held);
    }
    mutex_unlock(&heap->lock, LOCK_LARGE);
}

static void find_stale_ends(Span span, BlockGrant *grant) {
    BitRun touched = span_frames(span);
    size_t last = touched.end - 1, head_end = last;
    while (head_end > touched.first && bit_get(span.region->pristine, head_end - 1))
        head_end--;
    grant->stale_head = excess_over(frame_start(span.region, head_end), span.start);
    if (!bit_get(span.region->pristine, last))
        grant->stale_tail =
            smaller(span.size, span.start + span.size - frame_start(span.region, last));
}

static bool takes_fresh_pages(LargeHeap *heap, const BlockRequest *request, size_t size) {
    bool sparse = habits_expect_sparse(&heap->habits, size);
    /* Pre-allocated memory is there so that nothing has to fault. */
    return (sparse || (request->zeroed && request->size >= FRESH_ZEROS_MIN)) &&
           peek(&heap->usage.capacity) + request->size > heap->frames.prealloc;
}

/* Idle blocks must not make the heap add or move a frame. Other lanes keep theirs if neither
 * would happen. */
static void take_idle_blocks_back(LargeHeap *heap, size_t lane, SiteWish wish) {
    shelf_free_idle(heap, lane);
    if (heap->stocked_lanes & ~(UINT64_C(1) << lane) && !large_has_warm_site(heap, wish))
        shelves_free_idle(heap);
}

inferpool_status large_allocate(LargeHeap *heap, const BlockRequest *request, BackingStyle style,
                                bool shelve, BlockGrant *grant) {
    if (heap->prealloc_due)
        large_preallocate(heap, style.credit);
    SiteWish wish = {.size = round_up(larger(request_footprint(request), LARGE_MIN), machine.page),
                     .alignment = larger(request->alignment, machine.page)};
    size_t lane = own_lane();
    take_idle_blocks_back(heap, lane, wish);
    if (!frames_may_afford(&heap->frames, style.credit, wish.size))
        return INFERPOOL_ERROR_LIMIT;
    style.fresh = takes_fresh_pages(heap, request, wish.size);
    size_t resident = heap->frames.resident;
    Extent *block;
    for (;;) {
        block = large_place(heap, wish);
        if (!block)
            return INFERPOOL_ERROR_NO_MEMORY;
        BackingResult result = frames_claim(&heap->frames, span_of(block), style);
        if (result == BACKING_DONE)
            break;
        placement_free(&heap->placement, block);
        if (result == BACKING_SHORT)
            return INFERPOOL_ERROR_LIMIT;
    }
    block->requested = request->size;
    block->tag = (uint8_t)request->tag;
    block->guarded = request->guarded;
    block->needs_reset = habits_need_reset(&heap->habits, block->size);
    large_list(heap, block);
    heap->usage.allocations++;
    checkers_note(block->start, block->size, true);
    if (block->needs_reset)
        span_reset(span_of(block));
    habits_note_block(&heap->habits, block, request->zeroed);
    *grant = (BlockGrant){.start = block->start,
                          .capacity = block->size,
                          .grown = excess_over(heap->frames.resident, resident)};
    if (request->zeroed)
        find_stale_ends(span_of(block), grant);
    if (shelve && !block->needs_reset)
        shelf_stock(heap, lane, block);
    return INFERPOOL_OK;
}

void large_free(LargeHeap *heap, Extent *block) {
    /* A long-lived block is freed seldom, and is the kind that gets locked or registered. */
    if (block->needs_reset || is_long_lived(heap, block))
        span_reset(span_of(block));
    checkers_note(block->start, block->size, false);
    large_remove(heap, block);
}

inferpool_status large_preallocate(LargeHeap *heap, Credit *credit) {
    Frames *frames = &heap->frames;
    heap->prealloc_due = false;
    size_t reserved = 0;
    FOR_EACH_REGION (region, frames)
        reserved += region->frame_count << machine.frame_shift;
    if (reserved < frames->prealloc && !large_add_region(heap, frames->prealloc))
        return INFERPOOL_ERROR_NO_MEMORY;
    return frames_preallocate(frames, credit) ? INFERPOOL_OK : INFERPOOL_ERROR_NO_MEMORY;
}
