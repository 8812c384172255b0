#include "large/backing.h"

#include "base/checkers.h"
#include "large/huge.h"
#include "large/page_runs.h"
#include "large/release.h"

/* A shortfall of up to 4 frames is met by moving runs of pages. Each run takes a search and may add
 * two mappings, so for more than that, pages are released and faulted in again. */
#define MOST_FRAMES_MOVED_IN_RUNS 4

static void make_fresh(Region *region, size_t index) {
    bit_put(region->whole, index, true);
    bit_put(region->pristine, index, true);
    bit_put(region->needs_advice, index, true);
    bit_put(region->unconfirmed, index, false);
}

static bool fault_new(Frames *frames, Region *region, size_t index, Credit *credit) {
    if (credit->left < machine.frame || frame_boundary_count(&region->frames[index]))
        return false;
    frames_charge(frames, credit, machine.frame);
    make_fresh(region, index);
    return true;
}

/* Moves a cached frame to an absent one. If it cannot, it releases the cached one and adds that to
 * the credit, so the total stays the same. Returns false if the addresses were lost. */
static bool take_cached_frame(Frames *frames, Region *region, size_t index, BackingStyle style) {
    struct Region *source;
    size_t source_index;
    if (!frames_find_cached(frames, &source, &source_index))
        return true;
    if (!style.fresh && frames_can_move(frames)) {
        OsOutcome outcome = frames_move(frames, source, source_index, region, index);
        if (outcome != OS_FAILED)
            return outcome == OS_DONE;
    }
    credit_add(style.credit, frames_release(frames, source, source_index, source_index + 1));
    return true;
}

/* On the last offer, what the credit lacks comes from the heap's own spare pages. */
static bool pay(Frames *frames, Credit *credit, size_t bytes) {
    if (credit->last_offer && credit->left < bytes)
        credit_add(credit, frames_evict_cached(frames, bytes - credit->left, 0));
    if (credit->last_offer && credit->left < bytes)
        credit_add(credit, frames_evict_partial(frames, bytes - credit->left, 0));
    return frames_charge(frames, credit, bytes);
}

/* Whether no other block uses the frame that holds these pages. */
static bool is_alone(const Frame *frame, BitRun pages) {
    return covers_frame(pages) ||
           bits_count(frame->used, 0, MAX_PAGES_PER_FRAME) == pages.end - pages.first;
}

static BackingResult fill_pages(Frames *frames, Region *region, size_t index, BitRun pages,
                                BackingStyle style) {
    Frame *frame = &region->frames[index];
    if (style.credit->last_offer && !style.fresh &&
        !runs_back_pages(frames, region, index, pages, style.credit))
        return BACKING_LOST;
    if (!pay(frames, style.credit, frame_unbacked_bytes(frame, pages)))
        return BACKING_SHORT;
    bits_put(frame->backed, pages.first, pages.end, true);
    /* A split frame that is fully backed and is one mapping counts as whole again, and so can be
     * moved. */
    if (frame_charge(region, index) == machine.frame && !frame_boundary_count(frame)) {
        bits_put(frame->backed, 0, machine.pages_per_frame, false);
        bit_put(region->split, index, false);
        bit_put(region->whole, index, true);
    }
    return BACKING_DONE;
}

static BackingResult fill(Frames *frames, Span span, size_t index, BackingStyle style) {
    Region *region = span.region;
    BitRun pages = span_pages(span, index);
    bool renewed = covers_frame(pages) && runs_are_fragmented(&region->frames[index]);
    if (renewed && !runs_reset_frame(frames, region, index, style.credit))
        return BACKING_LOST;
    if (!style.by_page || covers_frame(pages)) {
        /* A split frame that nothing else uses starts over, and may get a huge page again. */
        if (bit_get(region->split, index) && is_alone(&region->frames[index], pages) &&
            (credit_is_ample(style.credit, span.size) || !frame_charge(region, index)))
            credit_add(style.credit, frames_release(frames, region, index, index + 1));
        if (frame_is_absent(region, index) && !take_cached_frame(frames, region, index, style))
            return BACKING_LOST;
        if (frame_is_absent(region, index))
            fault_new(frames, region, index, style.credit);
    }
    if (frame_is_absent(region, index)) {
        /* The frame is split for certain if it has mapping boundaries, so the whole frame made
         * below has none. */
        bool keeps_whole = renewed && !frame_boundary_count(&region->frames[index]);
        if (!keeps_whole && frames_split(frames, region, index))
            bit_put(region->pristine, index, true);
        else if (pay(frames, style.credit, machine.frame))
            make_fresh(region, index);
        else
            return BACKING_SHORT;
    }
    return bit_get(region->split, index) ? fill_pages(frames, region, index, pages, style)
                                         : BACKING_DONE;
}

static size_t least_growth(const Frames *frames, size_t more_bytes) {
    size_t used = more_bytes;
    FOR_EACH_REGION (region, frames)
        used += region->used_bytes;
    return excess_over(used, frames->resident);
}

bool frames_may_afford(const Frames *frames, Credit *credit, size_t bytes) {
    if (bytes <= credit->left || credit->overdrawn)
        return true;
    size_t least = least_growth(frames, bytes);
    credit->need = (Need){least + 2 * machine.frame, least};
    return least <= credit->left;
}

/* How much the heap would grow to back this occupied span without splitting any frame. */
static size_t wanted_growth(const Frames *frames, Span span) {
    BitRun touched = span_frames(span);
    size_t absent = 0, of_split = 0;
    for (size_t index = touched.first; index < touched.end; index++) {
        if (bit_get(span.region->split, index))
            of_split += frame_unbacked_bytes(&span.region->frames[index], span_pages(span, index));
        absent += frame_is_absent(span.region, index);
    }
    return of_split + (excess_over(absent, frames_cached_count(frames)) << machine.frame_shift);
}

static BackingResult fill_run(Frames *frames, Span span, BitRun run, BackingStyle style) {
    BackingResult result = BACKING_DONE;
    for (size_t index = run.first; index < run.end && result == BACKING_DONE; index++)
        if (!bit_get(span.region->whole, index))
            result = fill(frames, span, index, style);
    return result;
}

static BackingResult fill_span(Frames *frames, Span span, BackingStyle style) {
    BitRun touched = span_frames(span);
    Credit *credit = style.credit;
    if (bits_all(span.region->whole, touched.first, touched.end, true))
        return BACKING_DONE;
    if (!credit->last_offer && !credit_is_ample(credit, span.size)) {
        credit->need = (Need){wanted_growth(frames, span), least_growth(frames, 0)};
        if (credit->left < credit->need.wanted)
            return BACKING_SHORT;
    }
    if (credit->last_offer) {
        size_t lacking = excess_over(wanted_growth(frames, span), credit->left);
        size_t in_bulk = excess_over(lacking, MOST_FRAMES_MOVED_IN_RUNS * machine.frame);
        credit_add(credit, frames_evict_partial(frames, in_bulk, 0));
    }
    /* The frames at the span's ends come last, since they can be backed by the page if credit runs
     * out. */
    BackingResult result = fill_run(frames, span, span_full_frames(span), style);
    if (result == BACKING_DONE)
        result = fill_run(frames, span, touched, style);
    if (result == BACKING_SHORT) {
        size_t wanted = larger(wanted_growth(frames, span), credit->left + machine.page);
        credit->need = (Need){wanted, credit->last_offer ? wanted : least_growth(frames, 0)};
    }
    return result;
}

static bool is_stale(Span span, size_t index) {
    const Region *region = span.region;
    return bit_get(region->whole, index) && !bit_get(region->pristine, index) &&
           is_alone(&region->frames[index], span_pages(span, index));
}

static void replace_stale_frames(Frames *frames, Span span) {
    BitRun touched = span_frames(span);
    for (size_t first = touched.first, end; first < touched.end; first = end + 1) {
        for (end = first; end < touched.end && is_stale(span, end);)
            end++;
        AddressRun stale = frame_addresses(span.region, (BitRun){first, end});
        if (!stale.size)
            continue;
        budget_will_renew(frames->budget, stale.size);
        if (!frames_discard(frames, stale))
            continue;
        budget_renew(frames->budget, stale.size);
        for (size_t index = first; index < end; index++)
            make_fresh(span.region, index);
    }
}

static bool is_ready(Span span, size_t index, bool fresh) {
    const Region *region = span.region;
    bool shared = bit_get(region->occupied, index);
    if (bit_get(region->whole, index))
        return shared || !fresh || bit_get(region->pristine, index);
    return shared && bit_get(region->split, index) &&
           !frame_unbacked_bytes(&region->frames[index], span_pages(span, index));
}

bool frames_are_ready(Span span, bool fresh) {
    BitRun touched = span_frames(span);
    for (size_t index = touched.first; index < touched.end; index++)
        if (!is_ready(span, index, fresh))
            return false;
    return true;
}

BackingResult frames_claim(Frames *frames, Span span, BackingStyle style) {
    if (!span.size)
        return BACKING_DONE;
    span_occupy(span);
    BackingResult result = fill_span(frames, span, style);
    if (result == BACKING_DONE && style.fresh)
        replace_stale_frames(frames, span);
    huge_pages_assign(frames, span,
                      style.huge    ? HUGE_ALL
                      : style.dense ? HUGE_WHOLE_SPAN
                                    : HUGE_FEW);
    if (result != BACKING_DONE)
        span_vacate(span);
    if (result == BACKING_LOST)
        runs_fence_off_loss(frames, span);
    return result;
}

static bool preallocate_in(Frames *frames, Region *region, Credit *credit) {
    for (size_t index = 0; index < region->frame_count; index++) {
        uintptr_t start = frame_start(region, index);
        if (frames->resident >= frames->prealloc || credit->left < machine.frame)
            break;
        if (!frame_is_absent(region, index) || ranges_lost_within(&frames->ranges, start, 1))
            continue;
        if (!region_make_writable(region, index + 1))
            return false;
        if (!fault_new(frames, region, index, credit))
            continue;
        huge_pages_assign(frames, (Span){region, start, machine.frame}, HUGE_ALL);
        /* A freed block may have been here, and a memory checker would report the write as a use
         * after free. */
        checkers_note(start, machine.frame, true);
        os_populate(start, machine.frame);
        checkers_note(start, machine.frame, false);
    }
    return true;
}

bool frames_preallocate(Frames *frames, Credit *credit) {
    FOR_EACH_REGION (region, frames)
        if (!preallocate_in(frames, region, credit))
            return false;
    return true;
}
