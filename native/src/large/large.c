#include "large/large.h"

#include "base/checkers.h"

#include <sched.h>

/* A zeroed request of this size takes fresh pages, which cost nothing until they are touched.
 * A smaller one clears warm frames, which is faster than faulting. */
#define FRESH_ZEROS_MIN ((size_t)16 << 20)

void large_init(LargeHeap *heap, Budget *budget) {
    heap_lock_init(&heap->lock);
    heap->frames.budget = budget;
}

void large_lock(LargeHeap *heap) {
    pthread_mutex_lock(&heap->lock);
    heap->locked_at_ns = heap->timed ? os_now_ns() : 0;
}

void large_unlock(LargeHeap *heap) {
    if (heap->locked_at_ns) {
        uint64_t held = os_now_ns() - heap->locked_at_ns;
        heap->lock_times.holds++;
        heap->lock_times.total_ns += held;
        heap->lock_times.longest_ns = larger(heap->lock_times.longest_ns, held);
    }
    pthread_mutex_unlock(&heap->lock);
}

void large_list(LargeHeap *heap, Extent *block) {
    *region_block_at(block->region, block->start) = block;
    block->born = heap->ticks;
    usage_add(&heap->usage, block->requested, block->size, block->tag);
    heap->frames.recent_need = larger(heap->frames.recent_need, peek(&heap->usage.capacity));
}

void large_unlist(LargeHeap *heap, const Extent *block) {
    *region_block_at(block->region, block->start) = NULL;
    gaps_reopen(heap, block);
    usage_remove(&heap->usage, block->requested, block->size, block->tag);
}

BackingResult large_claim(LargeHeap *heap, Span span, BackingStyle style) {
    if (!span.size)
        return BACKING_DONE;
    span_occupy(span);
    BackingResult result = frames_back(&heap->frames, span, style);
    if (result != BACKING_DONE)
        span_vacate(span);
    return result;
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

static bool takes_fresh_pages(const LargeHeap *heap, const BlockRequest *request) {
    /* Pre-allocated memory is there so that nothing has to fault. */
    return request->zeroed && request->size >= FRESH_ZEROS_MIN &&
           peek(&heap->usage.capacity) + request->size > heap->frames.prealloc;
}

/* Idle blocks must not make the heap add or move a frame. Other lanes keep theirs if neither
 * would happen. */
static void take_idle_blocks_back(LargeHeap *heap, size_t lane, SiteWish wish) {
    shelf_free_idle(heap, lane);
    if (heap->stocked_lanes & ~(UINT64_C(1) << lane) && !large_has_warm_site(heap, wish))
        shelves_free_idle(heap);
}

inferpool_status large_allocate(LargeHeap *heap, const BlockRequest *request, bool frugal,
                                bool shelve, BlockGrant *grant) {
    if (heap->prealloc_due)
        large_preallocate(heap);
    SiteWish wish = {.size = round_up(larger(request_footprint(request), LARGE_MIN), machine.page),
                     .alignment = larger(request->alignment, machine.page)};
    size_t lane = own_lane();
    take_idle_blocks_back(heap, lane, wish);
    if (!large_may_fit(heap, wish.size))
        return INFERPOOL_ERROR_LIMIT;
    BackingStyle style = {.frugal = frugal, .fresh = takes_fresh_pages(heap, request)};
    size_t resident = heap->frames.resident;
    Extent *block;
    for (;;) {
        block = large_place(heap, wish);
        if (!block)
            return INFERPOOL_ERROR_NO_MEMORY;
        BackingResult result = large_claim(heap, span_of(block), style);
        if (result == BACKING_DONE)
            break;
        placement_free(&heap->placement, block);
        if (result == BACKING_OVER_LIMIT)
            return INFERPOOL_ERROR_LIMIT;
    }
    block->requested = request->size;
    block->tag = request->tag;
    block->guarded = request->guarded;
    large_list(heap, block);
    heap->usage.allocations++;
    checkers_note(block->start, block->size, true);
    *grant = (BlockGrant){.start = block->start,
                          .capacity = block->size,
                          .grown = excess_over(heap->frames.resident, resident)};
    if (request->zeroed)
        find_stale_ends(span_of(block), grant);
    if (shelve)
        shelf_stock(heap, lane, block);
    return INFERPOOL_OK;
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

void large_free(LargeHeap *heap, Extent *block) {
    checkers_note(block->start, block->size, false);
    large_remove(heap, block);
}

void large_remove(LargeHeap *heap, Extent *block) {
    heap->usage.frees++;
    large_unlist(heap, block);
    span_vacate(span_of(block));
    placement_free(&heap->placement, block);
}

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
        for (GapCursor cursor = {0, 0}; gaps_close_next(heap, &cursor);)
            let_others_in(heap);
    for (ReleaseCursor cursor = {0, SIZE_MAX}; frames_release_idle(&heap->frames, &cursor);)
        let_others_in(heap);
    large_tidy(heap);
    large_unlock(heap);
    return waiting;
}

inferpool_status large_preallocate(LargeHeap *heap) {
    Frames *frames = &heap->frames;
    heap->prealloc_due = false;
    size_t reserved = 0;
    FOR_EACH_REGION (region, frames)
        reserved += region->frame_count << machine.frame_shift;
    if (reserved < frames->prealloc && !large_add_region(heap, frames->prealloc))
        return INFERPOOL_ERROR_NO_MEMORY;
    return frames_preallocate(frames) ? INFERPOOL_OK : INFERPOOL_ERROR_NO_MEMORY;
}
