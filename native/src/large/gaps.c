/* Gaps: the unused pages that share a frame with long-lived blocks, such as a model's weights.
 * They cannot move, and the temporaries that best fit sends there would keep them resident for
 * good. So they are released, and closed to placement until the block beside them goes. */
#include "large/hole_tree.h"
#include "large/large.h"

typedef struct Gap {
    Span span;
    Extent *keeper; /* NULL if there is no gap */
} Gap;

static bool is_old(const LargeHeap *heap, const Extent *extent) {
    return extent && extent->state == EXTENT_BLOCK &&
           (uint16_t)(heap->ticks - extent->born) >= TICKS_PER_WINDOW;
}

static size_t least_gap(void) {
    return machine.frame / WORTH_SPLITTING_SHARE;
}

static Gap gap_if(bool kept, Span span, Extent *keeper) {
    return (Gap){span, kept && span.size >= least_gap() ? keeper : NULL};
}

static Gap lower_gap(const LargeHeap *heap, const Extent *hole) {
    size_t to_frame_end = round_up(hole->start, machine.frame) - hole->start;
    bool kept =
        is_old(heap, hole->below) && (hole->size >= to_frame_end || is_old(heap, hole->above));
    return gap_if(kept, (Span){hole->region, hole->start, smaller(hole->size, to_frame_end)},
                  hole->below);
}

static Gap upper_gap(const LargeHeap *heap, const Extent *hole) {
    uintptr_t end = hole->start + hole->size, start = end & ~(machine.frame - 1);
    return gap_if(start >= hole->start && is_old(heap, hole->above),
                  (Span){hole->region, start, end - start}, hole->above);
}

/* `visit` may shrink the hole from either end. Returns the size of all gaps. */
static size_t visit_gaps(LargeHeap *heap, void (*visit)(LargeHeap *heap, Gap gap)) {
    size_t total = 0, size = least_gap();
    uintptr_t start = 0;
    for (const Extent *hole; (hole = hole_tree_ceiling(heap->placement.holes, size, start));) {
        size = hole->size;
        start = hole->start + 1;
        Gap gaps[] = {lower_gap(heap, hole), upper_gap(heap, hole)};
        for (size_t i = 0; i < 2; i++) {
            total += gaps[i].keeper ? gaps[i].span.size : 0;
            if (gaps[i].keeper && visit)
                visit(heap, gaps[i]);
        }
    }
    return total;
}

static void make_due(LargeHeap *heap, Gap gap) {
    (void)heap;
    gap.span.region->frames[span_frames(gap.span).first].idle_ticks = TICKS_PER_WINDOW;
}

bool gaps_age(LargeHeap *heap) {
    heap->ticks++;
    heap->settled_ticks += heap->settled_ticks < TICKS_PER_WINDOW;
    /* Where long-lived blocks come and go, others fill the gaps. One model's last frame stays
     * in use too. */
    if (heap->settled_ticks < TICKS_PER_WINDOW || visit_gaps(heap, NULL) <= machine.frame ||
        large_addresses_are_scarce())
        return false;
    visit_gaps(heap, make_due);
    return true;
}

static void close_if_released(LargeHeap *heap, Gap gap) {
    const Region *region = gap.span.region;
    size_t index = span_frames(gap.span).first;
    BitRun pages = span_pages(gap.span, index);
    if (!bit_get(region->split, index) ||
        !bits_all(region->frames[index].backed, pages.first, pages.end, false) ||
        !placement_prepare(&heap->placement))
        return;
    Extent *hole = gap.span.start > gap.keeper->start ? gap.keeper->above : gap.keeper->below;
    Extent *closed = placement_take(&heap->placement, hole, gap.span.start, gap.span.size);
    closed->state = EXTENT_GAP;
    closed->keeper = gap.keeper;
}

void gaps_close(LargeHeap *heap) {
    visit_gaps(heap, close_if_released);
}

static void reopen(LargeHeap *heap, Extent *neighbour, const Extent *block) {
    if (neighbour && neighbour->state == EXTENT_GAP && neighbour->keeper == block)
        placement_free(&heap->placement, neighbour);
}

void gaps_reopen(LargeHeap *heap, const Extent *block) {
    if (is_old(heap, block))
        heap->settled_ticks = 0;
    reopen(heap, block->above, block);
    reopen(heap, block->below, block);
}
