#include "base/checkers.h"
#include "large/frames.h"

#define REFILLS_BEFORE_SLACK 3
#define REFILLS_BEFORE_DOUBLE_SLACK 200

/* What may be resident for blocks of this total size: two frames or 1/36 more. */
static size_t with_slack(size_t need) {
    return need + larger(2 * machine.frame, need / 36);
}

/* A workload that keeps refilling the same frames may hold a little more, and stop moving. */
static bool may_use_slack(const Frames *frames, const Frame *target) {
    size_t most = with_slack(frames->recent_need);
    if (target->refills >= REFILLS_BEFORE_DOUBLE_SLACK)
        most = with_slack(most);
    return target->refills >= REFILLS_BEFORE_SLACK && frames->resident + machine.frame <= most;
}

static BackingResult make_whole(Region *region, size_t index) {
    bit_put(region->whole, index, true);
    bit_put(region->pristine, index, true);
    return BACKING_DONE;
}

static BackingResult fault_new(Frames *frames, Region *region, size_t index) {
    return frames_charge(frames, machine.frame) ? make_whole(region, index) : BACKING_OVER_LIMIT;
}

/* An absent frame takes the place of a cached one, so that the total follows what is needed. */
static BackingResult fill_absent(Frames *frames, Region *region, size_t index, bool fresh) {
    struct Region *donor;
    size_t donor_index;
    if (!frames_find_cached(frames, &donor, &donor_index))
        return fault_new(frames, region, index);
    Frame *target = &region->frames[index];
    if (may_use_slack(frames, target) && fault_new(frames, region, index) == BACKING_DONE)
        return BACKING_DONE;
    target->refills += target->refills < UINT8_MAX;
    if (!fresh && frames_can_move(frames)) {
        OsOutcome outcome = frames_move(frames, donor, donor_index, region, index);
        if (outcome != OS_FAILED)
            return outcome == OS_DONE ? BACKING_DONE : BACKING_LOST;
    }
    if (frames_empty(frames, donor, donor_index, donor_index + 1) == SIZE_MAX)
        return fault_new(frames, region, index);
    frames->budget->released += machine.frame;
    return make_whole(region, index);
}

static size_t unbacked_bytes(const Frame *frame, BitRun pages) {
    size_t backed = bits_count(frame->backed, pages.first, pages.end);
    return (pages.end - pages.first - backed) << machine.page_shift;
}

static BackingResult fill_pages(Frames *frames, Frame *frame, BitRun pages) {
    if (!frames_charge(frames, unbacked_bytes(frame, pages)))
        return BACKING_OVER_LIMIT;
    bits_put(frame->backed, pages.first, pages.end, true);
    return BACKING_DONE;
}

/* Whether the pages are all that is used of a frame. */
static bool is_alone(const Frame *frame, BitRun pages) {
    return covers_frame(pages) ||
           bits_count(frame->used, 0, MAX_PAGES_PER_FRAME) == pages.end - pages.first;
}

static BackingResult fill(Frames *frames, Span span, size_t index, BackingStyle style) {
    Region *region = span.region;
    Frame *frame = &region->frames[index];
    BitRun pages = span_pages(span, index);
    bool by_page = style.frugal && !covers_frame(pages);
    /* A split frame that nothing else uses starts over, and gets its huge page back. */
    if (bit_get(region->split, index) && !by_page && is_alone(frame, pages))
        frames_release(frames, region, index, index + 1);
    if (by_page && frame_is_absent(region, index) && frames_split(frames, region, index))
        bit_put(region->pristine, index, true);
    if (bit_get(region->split, index))
        return fill_pages(frames, frame, pages);
    return fill_absent(frames, region, index, style.fresh);
}

/* A lower bound on the growth, so that a hopeless request moves and charges nothing. */
static size_t least_growth(const Frames *frames, Span span) {
    BitRun touched = span_frames(span);
    size_t missing = 0;
    for (size_t index = touched.first; index < touched.end; index++)
        if (!bit_get(span.region->whole, index))
            missing += unbacked_bytes(&span.region->frames[index], span_pages(span, index));
    return excess_over(missing, frames_cached_count(frames) << machine.frame_shift);
}

static void replace_stale_frames(Frames *frames, Span span) {
    Region *region = span.region;
    BitRun full = span_full_frames(span);
    for (size_t first = full.first, end; first < full.end; first = end) {
        first = bits_find(region->whole, first, full.end, true);
        end = bits_find(region->whole, first, full.end, false);
        size_t size = (end - first) << machine.frame_shift;
        if (!bits_all(region->pristine, first, end, true) &&
            os_release(frame_start(region, first), size)) {
            bits_put(region->pristine, first, end, true);
            bits_put(region->all_touched, first, end, false);
            frames->budget->released += size;
        }
    }
}

BackingResult frames_back(Frames *frames, Span span, BackingStyle style) {
    const uint64_t *whole = span.region->whole;
    BitRun touched = span_frames(span);
    size_t index = bits_find(whole, touched.first, touched.end, false);
    if (!budget_has_room(frames->budget, index < touched.end ? least_growth(frames, span) : 0))
        return BACKING_OVER_LIMIT;
    for (; index < touched.end; index = bits_find(whole, index + 1, touched.end, false)) {
        BackingResult result = fill(frames, span, index, style);
        if (result != BACKING_DONE)
            return result;
    }
    if (style.fresh)
        replace_stale_frames(frames, span);
    return BACKING_DONE;
}

static bool preallocate_in(Frames *frames, Region *region) {
    for (size_t index = 0; index < region->frame_count; index++) {
        uintptr_t start = frame_start(region, index);
        if (frames->resident >= frames->prealloc)
            break;
        if (!frame_is_absent(region, index) || ranges_lost_within(&frames->ranges, start, 1))
            continue;
        if (!region_make_writable(region, index + 1))
            return false;
        if (fault_new(frames, region, index) != BACKING_DONE)
            break;
        /* A freed block may have been here, and a checker would take the touch for its use. */
        checkers_note(start, machine.frame, true);
        os_populate(start, machine.frame);
        checkers_note(start, machine.frame, false);
    }
    return true;
}

bool frames_preallocate(Frames *frames) {
    FOR_EACH_REGION (region, frames)
        if (!preallocate_in(frames, region))
            return false;
    return true;
}
