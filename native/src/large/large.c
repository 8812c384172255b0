#include "large/large.h"

#include "base/checkers.h"

/* A zeroed request of this size takes fresh pages, which cost nothing until they are touched.
 * A smaller one clears warm frames, which is faster than faulting. */
#define FRESH_ZEROS_MIN ((size_t)16 << 20)

void large_init(LargeHeap *heap, Budget *budget) {
    locks_init(&heap->frames.locks);
    heap->frames.budget = budget;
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

static SiteWish wish_for(const BlockRequest *request) {
    return (SiteWish){.size = round_up(larger(request_footprint(request), LARGE_MIN), machine.page),
                      .alignment = larger(request->alignment, machine.page)};
}

static void hand_out(LargeHeap *heap, Extent *block, const BlockRequest *request,
                     BlockGrant *grant) {
    block->requested = request->size;
    block->tag = (uint8_t)request->tag;
    block->guarded = request->guarded;
    large_list(heap, block);
    large_count(heap, block);
    heap->usage.allocations++;
    checkers_note(block->start, block->size, true);
    habits_note_block(&heap->habits, block, request->zeroed);
    *grant = (BlockGrant){.start = block->start, .capacity = block->size};
    if (request->zeroed)
        find_stale_ends(span_of(block), grant);
}

/* For a block that cannot be found meanwhile. */
static void reset_pages(LargeHeap *heap, const Extent *block) {
    Span span = span_of(block);
    locks_step_aside(&heap->frames.locks, (AddressRun){0});
    span_reset(span);
    locks_step_back(&heap->frames.locks);
}

static void stock(LargeHeap *heap, size_t lane, Extent *block, bool reusable) {
    if (reusable && !block->needs_reset)
        shelf_stock(heap, lane, block);
}

bool large_allocate_warm(LargeHeap *heap, const BlockRequest *request, bool reusable,
                         BlockGrant *grant) {
    size_t lane = own_lane();
    Extent *block = reusable && !request->zeroed && request->alignment <= machine.page
                        ? shelf_reuse(heap, lane, request->size, request->tag)
                        : NULL;
    if (block) {
        *grant = (BlockGrant){.start = block->start, .capacity = block->size};
        return true;
    }
    shelf_free_idle(heap, &heap->shelves[lane]);
    SiteWish wish = wish_for(request);
    if (heap->prealloc_due || habits_need_reset(&heap->habits, wish.size))
        return false;
    block = large_place_warm(heap, wish, takes_fresh_pages(heap, request, wish.size));
    if (!block)
        return false;
    block->needs_reset = false;
    hand_out(heap, block, request, grant);
    stock(heap, lane, block, reusable);
    return true;
}

inferpool_status large_allocate(LargeHeap *heap, const BlockRequest *request, BackingStyle style,
                                bool reusable, BlockGrant *grant) {
    if (heap->prealloc_due)
        large_preallocate(heap, style.credit);
    size_t lane = own_lane();
    SiteWish wish = wish_for(request);
    /* Idle blocks must not count against the limit, or make the heap add or move a frame. */
    shelf_free_idle(heap, &heap->shelves[lane]);
    if (heap->stocked_lanes & ~(UINT64_C(1) << lane) &&
        (!credit_is_ample(style.credit, 2 * wish.size) || !large_has_warm_site(heap, wish)))
        shelves_free_idle(heap);
    if (!frames_may_afford(&heap->frames, style.credit, wish.size))
        return INFERPOOL_ERROR_LIMIT;
    style.fresh = takes_fresh_pages(heap, request, wish.size);
    style.dense = !request->zeroed && habits_expect_dense(&heap->habits, wish.size);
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
    block->needs_reset = habits_need_reset(&heap->habits, block->size);
    if (block->needs_reset)
        reset_pages(heap, block);
    hand_out(heap, block, request, grant);
    grant->grown = excess_over(heap->frames.resident, resident);
    stock(heap, lane, block, reusable);
    return INFERPOOL_OK;
}

/* A long-lived block is freed seldom, and is the kind that gets locked or registered. */
bool large_free_resets(const LargeHeap *heap, const Extent *block) {
    return block->needs_reset || has_lived_long(block, heap->ticks);
}

void large_free(LargeHeap *heap, Extent *block) {
    if (large_free_resets(heap, block)) {
        *region_block_at(block->region, block->start) = NULL;
        reset_pages(heap, block);
    }
    heap->usage.frees++;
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
