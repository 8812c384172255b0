#include "large/fit.h"

#include "base/checkers.h"
#include "large/backing.h"
#include "large/release.h"

/* Regions start small and grow: a process may have thousands of pools, or set `ulimit -v` late. */
#define FIRST_REGION_SIZE ((size_t)1 << 30)
#define REGION_GROWTH_SHIFT 2
#define LARGEST_REGION_STEP 3
#define PARTS_OF_ADDRESS_LIMIT 16
/* How many holes, in best-fit order, are tried for one that needs no new frame. */
#define HOLES_TRIED 8

static void drop_region(LargeHeap *heap, size_t slot) {
    Region *region = heap->frames.ranges.metadata[slot];
    checkers_forget(region->start, region->writable << machine.frame_shift);
    frames_forget_mappings(region, 0, region->writable);
    ranges_remove(&heap->frames.ranges, slot);
    region_destroy(region);
}

static size_t region_charge(const Region *region) {
    size_t charge = 0;
    for (size_t index = 0; index < region->writable; index++)
        charge += frame_charge(region, index);
    return charge;
}

static void drop_empty_regions(LargeHeap *heap, bool with_their_cache) {
    FOR_EACH_REGION (region, &heap->frames) {
        Extent *only = region->lowest;
        if (only->state != EXTENT_HOLE || only->above ||
            ranges_lost_within(&heap->frames.ranges, only->start, only->size))
            continue;
        size_t charge = region_charge(region);
        if (charge && !with_their_cache)
            continue;
        frames_refund(&heap->frames, charge);
        heap->prealloc_due |= charge && heap->frames.resident < heap->frames.prealloc;
        placement_remove_region(&heap->placement, only);
        drop_region(heap, slot);
    }
}

bool large_addresses_are_scarce(void) {
    return machine_address_share(SIZE_MAX, 1) != SIZE_MAX;
}

/* Under `ulimit -d`, makes the absent frames at the top of a region inaccessible, so that they no
 * longer count. One page stays writable: see ranges_open. */
static void close_unused_top(Frames *frames, Region *region) {
    size_t end = larger(bits_end_of_last(region->whole, region->writable),
                        bits_end_of_last(region->split, region->writable));
    AddressRun top = frame_addresses(region, (BitRun){end, region->writable});
    if (!top.size || ranges_lost_within(&frames->ranges, top.start, top.size) ||
        !bits_all(region->own_mapping, end, region->writable, false))
        return;
    checkers_forget(top.start, top.size);
    os_make_inaccessible(top.start + machine.page, top.size);
    region->writable = end;
}

void large_yield_to_rlimits(LargeHeap *heap) {
    if (machine_limits_data() || large_addresses_are_scarce()) {
        frames_evict_cached(&heap->frames, SIZE_MAX, heap->frames.prealloc);
        large_tidy(heap);
    }
}

void large_tidy(LargeHeap *heap) {
    if (large_addresses_are_scarce())
        drop_empty_regions(heap, false);
    frames_merge_mappings(&heap->frames);
    if (machine_limits_data())
        FOR_EACH_REGION (region, &heap->frames)
            close_unused_top(&heap->frames, region);
}

void large_clear(LargeHeap *heap) {
    frames_refund(&heap->frames, heap->frames.resident);
    FOR_EACH_REGION (region, &heap->frames)
        drop_region(heap, slot);
    placement_destroy(&heap->placement);
    heap->placement = (Placement){0};
    heap->frames.ranges.count = heap->frames.ranges.lost_count = 0;
}

bool large_add_region(LargeHeap *heap, size_t needed) {
    if (!placement_prepare(&heap->placement))
        return false;
    size_t step = smaller(ranges_count(&heap->frames.ranges), LARGEST_REGION_STEP);
    size_t usual = FIRST_REGION_SIZE << (step * REGION_GROWTH_SHIFT);
    /* Twice the size leaves a block that outgrew its region room to go on growing. */
    size_t wanted = machine_address_share(larger(usual, 2 * needed), PARTS_OF_ADDRESS_LIMIT);
    AddressRun run = ranges_reserve(wanted, needed);
    Region *region = run.size ? region_create(run) : NULL;
    if (!region || !ranges_add(&heap->frames.ranges, run, region)) {
        ranges_unreserve(run);
        if (region)
            region_destroy(region);
        return false;
    }
    os_advise_huge(run.start, run.size, heap->frames.always_huge);
    region->lowest = placement_add_region(&heap->placement, region, run.start, run.size);
    return true;
}

static bool has_absent_frame(Span span) {
    BitRun touched = span_frames(span);
    for (size_t word = touched.first / WORD_BITS; word < words_for(touched.end); word++)
        if (~(span.region->whole[word] | span.region->split[word]) &
            word_mask(word, touched.first, touched.end))
            return true;
    return false;
}

static bool is_warm(const LargeHeap *heap, Span span) {
    return !has_absent_frame(span) && !is_in_transit(&heap->frames.locks, span.start, span.size);
}

static Span span_in(const Extent *hole, FitSpec fit) {
    uintptr_t start = round_up(hole->start - fit.phase, fit.alignment) + fit.phase;
    return (Span){hole->region, start, fit.size};
}

/* Best fit, unless it needs a frame and a hole soon after it needs none: a move interrupts
 * every core that runs one of the process's threads. */
static Extent *choose_hole(const LargeHeap *heap, FitSpec fit, size_t room) {
    Extent *best = placement_best_fit(&heap->placement, room), *hole = best;
    for (int tried = 0; hole && tried < HOLES_TRIED; tried++) {
        if (is_warm(heap, span_in(hole, fit)))
            return hole;
        hole = placement_next_fit(&heap->placement, hole);
    }
    return best;
}

static size_t room_for(FitSpec fit) {
    return fit.size + fit.alignment - machine.page;
}

bool large_has_warm_hole(const LargeHeap *heap, FitSpec fit) {
    const Extent *hole = choose_hole(heap, fit, room_for(fit));
    return hole && is_warm(heap, span_in(hole, fit));
}

Extent *large_place_warm(LargeHeap *heap, FitSpec fit, bool fresh) {
    Extent *hole = choose_hole(heap, fit, room_for(fit));
    if (!hole || !placement_prepare(&heap->placement))
        return NULL;
    Span span = span_in(hole, fit);
    if (!is_warm(heap, span) || !frames_are_ready(span, fresh))
        return NULL;
    span_occupy(span);
    return placement_take(&heap->placement, hole, span.start, span.size);
}

/* Reserves another region. Under `ulimit -v` empty ones are unmapped first, since they use up the
 * limit. */
static bool make_room(LargeHeap *heap, size_t room) {
    if (!large_addresses_are_scarce() && large_add_region(heap, room))
        return true;
    drop_empty_regions(heap, true);
    return large_add_region(heap, room);
}

Extent *large_place(LargeHeap *heap, FitSpec fit) {
    size_t room = room_for(fit);
    while (placement_prepare(&heap->placement)) {
        Extent *hole = choose_hole(heap, fit, room);
        if (!hole) {
            if (!make_room(heap, room))
                break;
            continue;
        }
        Span span = span_in(hole, fit);
        /* Lost frames held no block, so they lie within this hole. */
        const AddressRun *lost = ranges_lost_within(&heap->frames.ranges, span.start, span.size);
        if (lost) {
            placement_take(&heap->placement, hole, lost->start, lost->size)->state = EXTENT_RETIRED;
            continue;
        }
        if (!region_make_writable(span.region, span_frames(span).end))
            break;
        return placement_take(&heap->placement, hole, span.start, span.size);
    }
    return NULL;
}
