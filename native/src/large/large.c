#include "large/large.h"

#include "base/checkers.h"

/* A zeroed block of this size takes fresh pages, which cost nothing until they are touched. A
 * smaller one is cleared in cached frames, which is faster than faulting. */
#define FRESH_ZEROS_MIN ((size_t)16 << 20)

void large_init(LargeHeap *heap, Budget *budget) {
    locks_init(&heap->frames.locks);
    heap->frames.budget = budget;
}

static void find_stale_ends(Span span, NewBlock *made) {
    BitRun touched = span_frames(span);
    size_t last = touched.end - 1, head_end = last;
    while (head_end > touched.first && bit_get(span.region->pristine, head_end - 1))
        head_end--;
    made->stale_head = excess_over(frame_start(span.region, head_end), span.start);
    if (!bit_get(span.region->pristine, last))
        made->stale_tail =
            smaller(span.size, span.start + span.size - frame_start(span.region, last));
}

static bool takes_fresh_pages(LargeHeap *heap, const BlockSpec *spec, size_t size) {
    bool sparse = size_history_expect_sparse(&heap->size_history, size);
    /* A block that fits in pre-allocated memory always uses it, since that is there so that nothing
     * has to fault. */
    return (sparse || (spec->zeroed && spec->size >= FRESH_ZEROS_MIN)) &&
           peek(&heap->usage.capacity) + spec->size > heap->frames.prealloc;
}

static FitSpec fit_for(const BlockSpec *spec) {
    return (FitSpec){.size = round_up(larger(spec_footprint(spec), LARGE_MIN), machine.page),
                     .alignment = larger(spec->alignment, machine.page)};
}

static void hand_out(LargeHeap *heap, Extent *block, const BlockSpec *spec, NewBlock *made) {
    block->asked_size = spec->size;
    block->tag = (uint8_t)spec->tag;
    block->guarded = spec->guarded;
    large_list(heap, block);
    large_count(heap, block);
    heap->usage.allocations++;
    checkers_note(block->start, block->size, true);
    size_history_note_block(&heap->size_history, block, spec->zeroed);
    *made = (NewBlock){.start = block->start, .capacity = block->size};
    if (spec->zeroed)
        find_stale_ends(span_of(block), made);
}

/* Undoes what the program may have set on a block's pages. It lets go of the heap's lock meanwhile,
 * so the block must not be in the block table. */
static void reset_pages(LargeHeap *heap, const Extent *block) {
    Span span = span_of(block);
    locks_before_syscall(&heap->frames.locks, (AddressRun){0});
    span_reset(span);
    locks_after_syscall(&heap->frames.locks);
}

static void enrol(LargeHeap *heap, size_t shard_index, Extent *block, bool reusable) {
    if (reusable && !block->needs_reset)
        free_list_enrol(heap, shard_index, block);
}

bool large_allocate_warm(LargeHeap *heap, const BlockSpec *spec, bool reusable, NewBlock *made) {
    size_t shard_index = own_shard();
    Extent *block = reusable && !spec->zeroed && spec->alignment <= machine.page
                        ? free_list_reuse(heap, shard_index, spec->size, spec->tag)
                        : NULL;
    if (block) {
        *made = (NewBlock){.start = block->start, .capacity = block->size};
        return true;
    }
    free_list_free_idle(heap, &heap->free_lists[shard_index]);
    FitSpec fit = fit_for(spec);
    if (heap->prealloc_due || size_history_need_reset(&heap->size_history, fit.size))
        return false;
    block = large_place_warm(heap, fit, takes_fresh_pages(heap, spec, fit.size));
    if (!block)
        return false;
    block->needs_reset = false;
    hand_out(heap, block, spec, made);
    enrol(heap, shard_index, block, reusable);
    return true;
}

inferpool_status large_allocate(LargeHeap *heap, const BlockSpec *spec, BackingStyle style,
                                bool reusable, NewBlock *made) {
    if (heap->prealloc_due)
        large_preallocate(heap, style.credit);
    size_t shard_index = own_shard();
    FitSpec fit = fit_for(spec);
    /* Idle blocks must not count against the limit, or make the heap add or move a frame. */
    free_list_free_idle(heap, &heap->free_lists[shard_index]);
    if (heap->open_lists & ~(UINT64_C(1) << shard_index) &&
        (!credit_is_ample(style.credit, 2 * fit.size) || !large_has_warm_hole(heap, fit)))
        free_lists_free_idle(heap);
    if (!frames_may_afford(&heap->frames, style.credit, fit.size))
        return INFERPOOL_ERROR_LIMIT;
    style.fresh = takes_fresh_pages(heap, spec, fit.size);
    style.dense = !spec->zeroed && size_history_expect_dense(&heap->size_history, fit.size);
    size_t resident = heap->frames.resident;
    Extent *block;
    for (;;) {
        block = large_place(heap, fit);
        if (!block)
            return INFERPOOL_ERROR_NO_MEMORY;
        BackingResult result = frames_claim(&heap->frames, span_of(block), style);
        if (result == BACKING_DONE)
            break;
        placement_free(&heap->placement, block);
        if (result == BACKING_SHORT)
            return INFERPOOL_ERROR_LIMIT;
    }
    block->needs_reset = size_history_need_reset(&heap->size_history, block->size);
    if (block->needs_reset)
        reset_pages(heap, block);
    hand_out(heap, block, spec, made);
    /* Programs count on the unwritten parts of a zeroed block to cost nothing. */
    if (!style.huge && !spec->zeroed)
        promotion_consider(&heap->promotion, &heap->frames, block);
    made->grown = excess_over(heap->frames.resident, resident);
    enrol(heap, shard_index, block, reusable);
    return INFERPOOL_OK;
}

/* Long-lived blocks are always reset: they are the ones that programs lock or register, and are
 * freed seldom. */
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
