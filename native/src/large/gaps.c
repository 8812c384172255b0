#include "large/gaps.h"

#include "large/hole_tree.h"
#include "large/release.h"
#include "large/site.h"

/* One model's last frame stays in use. */
#define FRAMES_OF_GAPS_LEFT_OPEN 1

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
    /* Where long-lived blocks come and go, others fill the gaps. */
    return heap->settled_ticks == TICKS_PER_WINDOW &&
           gaps_exceed(heap, FRAMES_OF_GAPS_LEFT_OPEN * machine.frame) &&
           !large_addresses_are_scarce();
}

static void reopen(LargeHeap *heap, Extent *neighbour, const Extent *block) {
    if (neighbour && neighbour->state == EXTENT_GAP && neighbour->keeper == block)
        placement_free(&heap->placement, neighbour);
}

static bool is_released(Span span) {
    size_t index = span_frames(span).first;
    return bit_get(span.region->split, index) &&
           frame_unbacked_bytes(&span.region->frames[index], span_pages(span, index)) == span.size;
}

/* In that order, or under traffic a temporary would always get in between. */
static bool close_and_release(LargeHeap *heap, Gap gap) {
    if (!placement_prepare(&heap->placement))
        return false;
    uintptr_t keeper_start = gap.keeper->start;
    bool is_above = gap.span.start > keeper_start;
    Extent *closed =
        placement_take(&heap->placement, is_above ? gap.keeper->above : gap.keeper->below,
                       gap.span.start, gap.span.size);
    closed->state = EXTENT_GAP;
    closed->keeper = gap.keeper;
    frames_shed_edges(&heap->frames, gap.span, heap->frames.prealloc);
    if (is_released(gap.span))
        return true;
    /* The keeper may have been freed during the release, which has then opened the gap. */
    const Extent *keeper = *region_block_at(gap.span.region, keeper_start);
    if (keeper)
        reopen(heap, is_above ? keeper->above : keeper->below, keeper);
    return false;
}

bool gaps_close_next(LargeHeap *heap, GapCursor *cursor) {
    for (const Extent *hole; (hole = next_hole(heap, cursor));) {
        Gap lower = lower_gap(heap, hole), gap = lower.keeper ? lower : upper_gap(heap, hole);
        if (!gap.keeper)
            continue;
        /* What is left of the hole may have a gap at its other end. */
        *cursor = (GapCursor){hole->size - gap.span.size, 0};
        if (close_and_release(heap, gap))
            return true;
        /* Memory that is locked or pre-allocated is tried once a window. */
        heap->settled_ticks = 0;
        break;
    }
    return false;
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
