#include "large/gaps.h"

#include "large/hole_tree.h"
#include "large/release.h"
#include "large/site.h"

typedef struct Gap {
    Span span;
    Extent *keeper; /* NULL if there is no gap */
} Gap;

static size_t least_gap(void) {
    return machine.frame / WORTH_SPLITTING_SHARE;
}

static Gap gap_if(bool kept, Span span, Extent *keeper) {
    return kept && span.size >= least_gap() ? (Gap){span, keeper} : (Gap){0};
}

static Gap lower_gap(const LargeHeap *heap, const Extent *hole) {
    size_t to_frame_end = round_up(hole->start, machine.frame) - hole->start;
    bool kept = is_long_lived(heap, hole->below) &&
                (hole->size >= to_frame_end || is_long_lived(heap, hole->above));
    return gap_if(kept, (Span){hole->region, hole->start, smaller(hole->size, to_frame_end)},
                  hole->below);
}

static Gap upper_gap(const LargeHeap *heap, const Extent *hole) {
    uintptr_t end = hole->start + hole->size, start = end & ~(machine.frame - 1);
    return gap_if(start >= hole->start && is_long_lived(heap, hole->above),
                  (Span){hole->region, start, end - start}, hole->above);
}

/* Holes in the tree's order, by a key that outlasts a change to the tree. */
static const Extent *next_hole(const LargeHeap *heap, GapCursor *cursor) {
    const Extent *hole =
        hole_tree_ceiling(heap->placement.holes, larger(cursor->size, least_gap()), cursor->start);
    if (hole)
        *cursor = (GapCursor){hole->size, hole->start + 1};
    return hole;
}

static bool gaps_exceed(const LargeHeap *heap, size_t bytes) {
    size_t total = 0;
    GapCursor cursor = {0, 0};
    for (const Extent *hole; (hole = next_hole(heap, &cursor));) {
        total += lower_gap(heap, hole).span.size + upper_gap(heap, hole).span.size;
        if (total > bytes)
            return true;
    }
    return false;
}

bool gaps_age(LargeHeap *heap) {
    heap->ticks++;
    heap->settled_ticks += heap->settled_ticks < TICKS_PER_WINDOW;
    /* Where long-lived blocks come and go, others fill the gaps. One model's last frame stays
     * in use too. */
    return heap->settled_ticks == TICKS_PER_WINDOW && gaps_exceed(heap, machine.frame) &&
           !large_addresses_are_scarce();
}

/* In one hold of the lock, or under traffic a temporary would always get in between. */
static bool release_and_close(LargeHeap *heap, Gap gap) {
    if (!gap.keeper)
        return true;
    frames_shed_edges(&heap->frames, gap.span, heap->frames.prealloc);
    const Region *region = gap.span.region;
    size_t index = span_frames(gap.span).first;
    BitRun pages = span_pages(gap.span, index);
    if (!bit_get(region->split, index) ||
        !bits_all(region->frames[index].backed, pages.first, pages.end, false) ||
        !placement_prepare(&heap->placement))
        return false;
    Extent *hole = gap.span.start > gap.keeper->start ? gap.keeper->above : gap.keeper->below;
    Extent *closed = placement_take(&heap->placement, hole, gap.span.start, gap.span.size);
    closed->state = EXTENT_GAP;
    closed->keeper = gap.keeper;
    return true;
}

bool gaps_close_next(LargeHeap *heap, GapCursor *cursor) {
    for (const Extent *hole; (hole = next_hole(heap, cursor));) {
        Gap lower = lower_gap(heap, hole), upper = upper_gap(heap, hole);
        if (!lower.keeper && !upper.keeper)
            continue;
        if (release_and_close(heap, lower) && release_and_close(heap, upper))
            return true;
        /* Memory that is locked or pre-allocated is tried once a window. */
        heap->settled_ticks = 0;
        break;
    }
    return false;
}

static void reopen(LargeHeap *heap, Extent *neighbour, const Extent *block) {
    if (neighbour && neighbour->state == EXTENT_GAP && neighbour->keeper == block)
        placement_free(&heap->placement, neighbour);
}

void gaps_reopen(LargeHeap *heap, const Extent *block) {
    if (is_long_lived(heap, block))
        heap->settled_ticks = 0;
    reopen(heap, block->above, block);
    reopen(heap, block->below, block);
}

void gaps_make_room(LargeHeap *heap, const Extent *block) {
    Extent *next = block->above;
    if (next && next->state == EXTENT_HOLE)
        next = next->above;
    if (next && next->state == EXTENT_GAP)
        placement_free(&heap->placement, next);
}
