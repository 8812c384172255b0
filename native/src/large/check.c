#include "base/error.h"
#include "large/hole_tree.h"
#include "large/large.h"

typedef struct Tally {
    Usage usage;
    size_t holes, resident;
} Tally;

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

static inferpool_status check_extent(LargeHeap *heap, Extent *each, Tally *tally) {
    REQUIRE(each->size > 0 && each->size % machine.page == 0);
    REQUIRE(!each->above || each->above->below == each);
    if (each->state == EXTENT_HOLE) {
        REQUIRE(!each->above || each->above->state != EXTENT_HOLE);
        REQUIRE(hole_tree_ceiling(heap->placement.holes, each->size, each->start) == each);
        tally->holes++;
    } else if (each->state == EXTENT_BLOCK) {
        REQUIRE(large_find(heap, each->start) == each && !is_idle_ticket(peek(&each->ticket)));
        REQUIRE(each->requested <= each->size && each->size >= LARGE_MIN && each->tag < MAX_TAGS);
        REQUIRE(!ranges_lost_within(&heap->frames.ranges, each->start, each->size));
        TRY(check_block_frames(span_of(each)));
        usage_add(&tally->usage, each->requested, each->size, each->tag);
        tally->usage.allocations++;
    }
    return INFERPOOL_OK;
}

static inferpool_status check_frames(const Region *region, Tally *tally, size_t *used_bytes) {
    for (size_t index = 0; index < region->writable; index++) {
        const Frame *frame = &region->frames[index];
        bool occupied = bit_get(region->occupied, index), split = bit_get(region->split, index);
        size_t used = bits_count(frame->used, 0, MAX_PAGES_PER_FRAME) << machine.page_shift;
        REQUIRE(!(split && bit_get(region->whole, index)));
        REQUIRE(split || bits_all(frame->backed, 0, MAX_PAGES_PER_FRAME, false));
        REQUIRE(!bit_get(region->whole, index) || !frame_seam_count(frame));
        REQUIRE(occupied || !used);
        *used_bytes += occupied && !used ? machine.frame : used;
        tally->resident += frame_charge(region, index);
    }
    return INFERPOOL_OK;
}

static inferpool_status check_region(LargeHeap *heap, const Region *region, Tally *tally) {
    uintptr_t next = region->start;
    size_t capacity_before = tally->usage.capacity, used_bytes = 0;
    REQUIRE(!region->lowest->below);
    for (Extent *each = region->lowest; each; each = each->above) {
        REQUIRE(each->start == next && each->region == region);
        TRY(check_extent(heap, each, tally));
        next += each->size;
    }
    REQUIRE(next == frame_start(region, region->frame_count));
    TRY(check_frames(region, tally, &used_bytes));
    REQUIRE(used_bytes == tally->usage.capacity - capacity_before + region->fenced_bytes);
    REQUIRE(used_bytes == region->used_bytes);
    return INFERPOOL_OK;
}

inferpool_status large_check(LargeHeap *heap) {
    Tally tally = {0};
    size_t holes_in_tree = 0;
    TRY(hole_tree_check(heap->placement.holes, &holes_in_tree));
    FOR_EACH_REGION (region, &heap->frames)
        TRY(check_region(heap, region, &tally));
    REQUIRE(tally.holes == holes_in_tree);
    REQUIRE(tally.resident == heap->frames.resident);
    REQUIRE(usage_matches(&heap->usage, &tally.usage));
    return INFERPOOL_OK;
}
