/* Changing a large block's size without holding two copies of it. */
#include "base/checkers.h"
#include "large/large.h"

#include <string.h>

static inferpool_status status_of(BackingResult result) {
    if (result == BACKING_LOST)
        return INFERPOOL_ERROR_NO_MEMORY;
    return result == BACKING_DONE ? INFERPOOL_OK : INFERPOOL_ERROR_LIMIT;
}

static void vacate_if_any(Span span) {
    if (span.size)
        span_vacate(span);
}

static inferpool_status resize_in_place(LargeHeap *heap, Extent *block, size_t capacity,
                                        BackingStyle style) {
    Span added = {block->region, block->start + block->size, excess_over(capacity, block->size)};
    if (capacity > placement_room(block) || !placement_prepare(&heap->placement) ||
        ranges_lost_within(&heap->frames.ranges, added.start, added.size) ||
        !region_make_writable(block->region, span_frames(added).end))
        return INFERPOOL_ERROR_NO_MEMORY;
    Span before = span_of(block);
    /* Take the addresses first, or another block could be placed there while frames_claim waits for
     * the kernel. */
    placement_resize(&heap->placement, block, capacity);
    BackingResult result = frames_claim(&heap->frames, added, style);
    if (result != BACKING_DONE) {
        placement_resize(&heap->placement, block, before.size);
        return status_of(result);
    }
    vacate_if_any(added);
    if (capacity < before.size)
        span_reset((Span){block->region, block->start + capacity, before.size - capacity});
    span_vacate(before);
    checkers_note(before.start, before.size, false);
    span_occupy(span_of(block));
    checkers_note(block->start, block->size, true);
    return INFERPOOL_OK;
}

/* The frames that a block owns alone, and the ones that they move to. */
typedef struct FrameMove {
    Region *from, *to;
    size_t from_first, to_first, count;
} FrameMove;

/* Undoes the moves made so far by copying. A move back could fail too, and lose the block's own
 * addresses. */
static void bring_back(Frames *frames, FrameMove move, size_t moved) {
    for (size_t i = 0; i < moved; i++)
        frames_copy(frames, move.to, move.to_first + i, move.from, move.from_first + i);
}

static bool move_frame(Frames *frames, FrameMove move, size_t nth) {
    size_t from = move.from_first + nth, to = move.to_first + nth;
    if (!frame_is_absent(move.to, to))
        frames_release(frames, move.to, to, to + 1);
    if (!frame_is_absent(move.to, to))
        return false;
    if (!frame_boundary_count(&move.from->frames[from]))
        return frames_can_move(frames) &&
               frames_move(frames, move.from, from, move.to, to) == OS_DONE;
    frames_copy(frames, move.from, from, move.to, to);
    return true;
}

static bool move_frames(Frames *frames, FrameMove move) {
    for (size_t i = 0; i < move.count; i++) {
        if (!move_frame(frames, move, i)) {
            bring_back(frames, move, i);
            return false;
        }
    }
    return true;
}

/* `target` lies at the same offset in its frame as `block`, so whole frames stay whole. */
static inferpool_status relocate(LargeHeap *heap, const Extent *block, const Extent *target,
                                 BackingStyle style) {
    BitRun owned = span_full_frames(span_of(block));
    FrameMove move = {block->region, target->region, owned.first,
                      span_full_frames(span_of(target)).first, owned.end - owned.first};
    size_t head_size = frame_start(block->region, owned.first) - block->start;
    size_t tail_offset = frame_start(block->region, owned.end) - block->start;
    Span head = {target->region, target->start, head_size};
    Span tail = {target->region, target->start + tail_offset, target->size - tail_offset};

    inferpool_status status = status_of(frames_claim(&heap->frames, head, style));
    if (status != INFERPOOL_OK)
        return status;
    status = status_of(frames_claim(&heap->frames, tail, style));
    if (status == INFERPOOL_OK) {
        if (!move_frames(&heap->frames, move))
            status = INFERPOOL_ERROR_NO_MEMORY;
        span_vacate(tail);
    }
    vacate_if_any(head);
    if (status != INFERPOOL_OK)
        return status;

    span_occupy(span_of(target));
    memcpy((void *)head.start, (void *)block->start, head_size);
    memcpy((void *)tail.start, (void *)(block->start + tail_offset), block->size - tail_offset);
    span_vacate(span_of(block));
    return INFERPOOL_OK;
}

static inferpool_status grow_by_moving(LargeHeap *heap, Extent **block, size_t capacity,
                                       BackingStyle style) {
    BitRun owned = span_full_frames(span_of(*block));
    if (owned.first >= owned.end || !heap->frames.move_pages)
        return INFERPOOL_ERROR_NO_MEMORY;
    FitSpec fit = {capacity, machine.frame, (*block)->start & (machine.frame - 1)};
    Extent *target = large_place(heap, fit);
    if (!target)
        return INFERPOOL_ERROR_NO_MEMORY;
    checkers_note(target->start, target->size, true);
    span_reset(span_of(*block));
    inferpool_status status = relocate(heap, *block, target, style);
    Extent *left_behind = status == INFERPOOL_OK ? *block : target;
    if (status == INFERPOOL_OK) {
        target->tag = (*block)->tag;
        target->guarded = false;
        *block = target;
    }
    checkers_note(left_behind->start, left_behind->size, false);
    const AddressRun *lost = ranges_lost_within(&heap->frames.ranges, target->start, target->size);
    if (lost)
        checkers_forget(lost->start, lost->size);
    placement_free(&heap->placement, left_behind);
    return status;
}

inferpool_status large_resize(LargeHeap *heap, uintptr_t start, size_t size, BackingStyle style,
                              NewBlock *made) {
    free_lists_free_idle(heap);
    Extent *block = large_find(heap, start);
    if (!block || !free_list_unenrol(heap, block))
        return INFERPOOL_ERROR_ARGUMENT;
    size_t capacity = round_up(larger(size, LARGE_MIN), machine.page);
    size_t resident = heap->frames.resident, before = block->size;
    if (capacity > block->size &&
        !frames_may_afford(&heap->frames, style.credit, capacity - block->size))
        return INFERPOOL_ERROR_LIMIT;
    size_t asked_size = block->asked_size;
    large_unlist(heap, block);
    inferpool_status status =
        capacity == block->size ? INFERPOOL_OK : resize_in_place(heap, block, capacity, style);
    if (status == INFERPOOL_ERROR_NO_MEMORY && capacity > block->size)
        status = grow_by_moving(heap, &block, capacity, style);
    if (status == INFERPOOL_OK) {
        block->asked_size = size;
        block->needs_reset = true;
        if (capacity > before && capacity >= ALWAYS_MAPPED_BYTES)
            span_reset((Span){block->region, block->start + before, capacity - before});
        *made = (NewBlock){.start = block->start,
                           .capacity = block->size,
                           .grown = excess_over(heap->frames.resident, resident)};
    }
    usage_remove(&heap->usage, asked_size, before, block->tag);
    large_count(heap, block);
    large_list(heap, block);
    return status;
}
