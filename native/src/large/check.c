#include "base/error.h"
#include "large/hole_tree.h"
#include "large/large.h"

typedef struct Totals {
    Usage usage;
    size_t holes, resident;
} Totals;

/* Every page of the block is marked as used and is charged. */
static inferpool_status check_block_frames(Span span) {
    const Region *region = span.region;
    BitRun touched = span_frames(span);
    REQUIRE(touched.end <= region->writable);
    for (size_t index = touched.first; index < touched.end; index++) {
        const Frame *frame = &region->frames[index];
        BitRun pages = span_pages(span, index);
        REQUIRE(bit_get(region->occupied, index));
        REQUIRE(bits_all(frame->used, pages.first, pages.end, !covers_frame(pages)));
        REQUIRE(bit_get(region->whole, index) ||
                bits_all(frame->backed, pages.first, pages.end, true));
    }
    return INFERPOOL_OK;
}

static inferpool_status check_extent(LargeHeap *heap, Extent *each, Totals *totals) {
    REQUIRE(each->size > 0 && each->size % machine.page == 0);
    REQUIRE(!each->above || each->above->below == each);
    if (each->state == EXTENT_HOLE) {
        REQUIRE(!each->above || each->above->state != EXTENT_HOLE);
        REQUIRE(hole_tree_ceiling(heap->placement.holes, each->size, each->start) == each);
        totals->holes++;
    } else if (each->state == EXTENT_BLOCK) {
        REQUIRE(large_find(heap, each->start) == each &&
                !is_idle_list_mark(peek(&each->list_mark)));
        REQUIRE(each->asked_size <= each->size && each->size >= LARGE_MIN && each->tag < MAX_TAGS);
        REQUIRE(!ranges_lost_within(&heap->frames.ranges, each->start, each->size));
        TRY(check_block_frames(span_of(each)));
        usage_add(&totals->usage, each->asked_size, each->size, each->tag);
        totals->usage.allocations++;
    }
    return INFERPOOL_OK;
}

static inferpool_status check_frames(const Region *region, Totals *totals, size_t *used_bytes) {
    for (size_t index = 0; index < region->writable; index++) {
        const Frame *frame = &region->frames[index];
        bool occupied = bit_get(region->occupied, index), split = bit_get(region->split, index);
        size_t used = bits_count(frame->used, 0, MAX_PAGES_PER_FRAME) << machine.page_shift;
        REQUIRE(!(split && bit_get(region->whole, index)));
        REQUIRE(split || bits_all(frame->backed, 0, MAX_PAGES_PER_FRAME, false));
        REQUIRE(!bit_get(region->whole, index) || !frame_boundary_count(frame));
        REQUIRE(occupied || !used);
        *used_bytes += occupied && !used ? machine.frame : used;
        totals->resident += frame_charge(region, index);
    }
    return INFERPOOL_OK;
}

static inferpool_status check_region(LargeHeap *heap, const Region *region, Totals *totals) {
    uintptr_t next = region->start;
    size_t capacity_before = totals->usage.capacity, used_bytes = 0;
    REQUIRE(!region->lowest->below);
    for (Extent *each = region->lowest; each; each = each->above) {
        REQUIRE(each->start == next && each->region == region);
        TRY(check_extent(heap, each, totals));
        next += each->size;
    }
    REQUIRE(next == frame_start(region, region->frame_count));
    TRY(check_frames(region, totals, &used_bytes));
    REQUIRE(used_bytes == totals->usage.capacity - capacity_before + region->fenced_bytes);
    REQUIRE(used_bytes == region->used_bytes);
    return INFERPOOL_OK;
}

inferpool_status large_check(LargeHeap *heap) {
    Totals totals = {0};
    size_t holes_in_tree = 0;
    TRY(hole_tree_check(heap->placement.holes, &holes_in_tree));
    FOR_EACH_REGION (region, &heap->frames)
        TRY(check_region(heap, region, &totals));
    REQUIRE(totals.holes == holes_in_tree);
    REQUIRE(totals.resident == heap->frames.resident);
    REQUIRE(usage_matches(&heap->usage, &totals.usage));
    return INFERPOOL_OK;
}
