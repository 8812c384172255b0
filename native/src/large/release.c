#include "large/release.h"

#include "large/canary.h"

/* A huge page that is partly in use is split only if an eighth of it or more can be released. */
#define WORTH_SPLITTING_SHARE 8
/* Less unwritten memory than this is not worth the page faults of an eviction. */
#define UNWRITTEN_MIN ((size_t)16 << 20)

/* Releases the top of a run of unused frames, for `bytes` or until only `keep` would be left. */
static size_t release_top(Frames *frames, Region *region, BitRun run, size_t bytes, size_t keep) {
    size_t first = run.end, charged = 0;
    while (first > run.first && charged < bytes &&
           charged + frame_charge(region, first - 1) <= excess_over(frames->resident, keep))
        charged += frame_charge(region, --first);
    return first < run.end && frames_release(frames, region, first, run.end) ? charged : 0;
}

size_t frames_evict_cached(Frames *frames, size_t bytes, size_t keep) {
    size_t released = 0;
    FOR_EACH_REGION (region, frames) {
        /* From the top, since placement comes back to low addresses first. */
        for (size_t end = region->writable; released < bytes;) {
            const uint64_t *unused = region_unused_frames(region);
            end = bits_end_of_last(unused, end);
            size_t first = end;
            while (first > 0 && bit_get(unused, first - 1))
                first--;
            if (first == end)
                break;
            released += release_top(frames, region, (BitRun){first, end}, bytes - released, keep);
            end = first;
        }
    }
    return released;
}

static size_t unwritten_bytes(const Frames *frames, size_t enough) {
    size_t unwritten = 0;
    FOR_EACH_REGION (region, frames)
        for (size_t index = region->writable; index-- > 0 && unwritten < enough;)
            if (bit_get(region->whole, index) && bit_get(region->pristine, index) &&
                bit_get(region->occupied, index) &&
                !canary_is_written(canary_within(frame_start(region, index), machine.frame)))
                unwritten += machine.frame;
    return smaller(unwritten, enough);
}

void frames_evict_for_unwritten(Frames *frames) {
    if (!frames_cached_count(frames))
        return;
    size_t unwritten = unwritten_bytes(frames, frames->growth_to_check);
    if (unwritten < UNWRITTEN_MIN)
        unwritten = 0;
    frames->growth_to_check =
        excess_over(unwritten, frames_evict_cached(frames, unwritten, frames->prealloc));
}

/* The kernel does not split a huge page that two processes map, and charges all of it for as long
 * as any part is mapped. With the used pages copied, it goes when the other process does. */
static void leave_shared_huge_page(Region *region, size_t index) {
    Frame *frame = &region->frames[index];
    for (BitRun run = {0, 0}; bits_next_run(frame->used, machine.pages_per_frame, &run);)
        os_unshare(frame_start(region, index) + (run.first << machine.page_shift),
                   (run.end - run.first) << machine.page_shift);
    frame->forked = false;
}

/* Returns the page at which the kernel refused, or the frame's end. */
static size_t discard_pages(uintptr_t frame, const uint64_t *pages, bool may_be_huge) {
    for (BitRun run = {0, 0}; bits_next_run(pages, machine.pages_per_frame, &run);) {
        uintptr_t start = frame + (run.first << machine.page_shift);
        if (may_be_huge)
            os_split_huge_page(start);
        may_be_huge = false;
        if (!os_release(start, run_length(run) << machine.page_shift))
            return run.first;
    }
    return machine.pages_per_frame;
}

static size_t release_spare_pages(Frames *frames, Region *region, size_t index, size_t keep) {
    uint64_t spare[PAGE_WORDS];
    size_t spare_bytes = frame_spare_pages(region, index, spare) << machine.page_shift;
    if (!spare_bytes || spare_bytes > excess_over(frames->resident, keep))
        return 0;
    if (bit_get(region->whole, index) && !frames_split(frames, region, index))
        return 0;
    bool may_be_huge = frame_charge(region, index) == machine.frame;
    locks_before_syscall(&frames->locks, frame_addresses(region, (BitRun){index, index + 1}));
    size_t end = discard_pages(frame_start(region, index), spare, may_be_huge);
    locks_after_syscall(&frames->locks);
    for (BitRun run = {0, 0}; bits_next_run(spare, end, &run);)
        bits_put(region->frames[index].backed, run.first, run.end, false);
    size_t released = bits_count(spare, 0, end) << machine.page_shift;
    if (region->frames[index].forked && frame_charge(region, index) <= machine.frame / 2)
        leave_shared_huge_page(region, index);
    frames_refund(frames, released);
    return released;
}

size_t frames_evict_partial(Frames *frames, size_t bytes, size_t keep) {
    size_t released = 0;
    FOR_EACH_REGION (region, frames)
        for (size_t index = region->writable; index-- > 0 && released < bytes;)
            if (bit_get(region->occupied, index) && frame_is_partly_used(region, index))
                released += release_spare_pages(frames, region, index, keep);
    return released;
}

size_t frames_evict_edges(Frames *frames, Span span, size_t keep) {
    BitRun touched = span_frames(span);
    return release_spare_pages(frames, span.region, touched.first, keep) +
           release_spare_pages(frames, span.region, touched.end - 1, keep);
}

static bool is_worth_releasing(const Region *region, size_t index) {
    if (!bit_get(region->occupied, index))
        return !frame_is_absent(region, index);
    uint64_t spare[PAGE_WORDS];
    size_t least =
        bit_get(region->whole, index) ? machine.pages_per_frame / WORTH_SPLITTING_SHARE : 1;
    return frame_spare_pages(region, index, spare) >= larger(least, 1);
}

static bool is_due(const Region *region, size_t index) {
    return region->frames[index].idle_ticks >= TICKS_PER_WINDOW &&
           !bit_get(region->used_lately, index) && is_worth_releasing(region, index);
}

bool frames_age(Frames *frames) {
    bool waiting = false;
    FOR_EACH_REGION (region, frames) {
        for (size_t index = 0; index < region->writable; index++) {
            uint8_t *idle = &region->frames[index].idle_ticks;
            *idle = bit_get(region->used_lately, index) ? 0 : *idle + (*idle < TICKS_PER_WINDOW);
            waiting = waiting || (*idle < TICKS_PER_WINDOW && is_worth_releasing(region, index));
        }
        bits_put(region->used_lately, 0, region->writable, false);
    }
    return waiting;
}

/* Releases the highest frames below `end` that are due, and returns where to go on. */
static size_t release_due_below(Frames *frames, Region *region, size_t end) {
    while (end > 0 && !is_due(region, end - 1))
        end--;
    if (end == 0)
        return 0;
    size_t first = end - 1;
    if (bit_get(region->occupied, first)) {
        release_spare_pages(frames, region, first, frames->prealloc);
        return first;
    }
    while (first > 0 && end - first < FRAMES_PER_STEP && !bit_get(region->occupied, first - 1) &&
           is_due(region, first - 1))
        first--;
    release_top(frames, region, (BitRun){first, end}, SIZE_MAX, frames->prealloc);
    return first;
}

bool frames_release_idle(Frames *frames, ReleaseCursor *cursor) {
    if (cursor->slot >= ranges_count(&frames->ranges) || frames->resident <= frames->prealloc)
        return false;
    Region *region = frames->ranges.metadata[cursor->slot];
    size_t end = region ? smaller(cursor->index, region->writable) : 0;
    cursor->index = end ? release_due_below(frames, region, end) : 0;
    if (cursor->index == 0)
        *cursor = (ReleaseCursor){cursor->slot + 1, SIZE_MAX};
    return true;
}

static void map_afresh(Frames *frames, Region *region, BitRun run) {
    AddressRun fresh = frame_addresses(region, run);
    locks_before_syscall(&frames->locks, fresh);
    OsOutcome outcome = os_map_afresh(fresh.start, fresh.size);
    locks_after_syscall(&frames->locks);
    if (outcome == OS_LOST)
        frames_retire(frames, region, run);
    else if (frames->always_huge)
        frames_advise(frames, region, run, true);
    frames_forget_mappings(region, run.first, run.end);
}

void frames_merge_mappings(Frames *frames) {
    FOR_EACH_REGION (region, frames) {
        for (size_t word = 0; word < words_for(region->writable); word++)
            region->scratch[word] =
                region->own_mapping[word] & ~(region->whole[word] | region->split[word]);
        for (BitRun run = {0, 0}; bits_next_run(region->scratch, region->writable, &run);)
            if (ranges_can_lose(&frames->ranges))
                map_afresh(frames, region, run);
    }
}

/* Keeps unused frames out of the child. The runs that it has marked are left in `scratch`, for
 * frames_after_fork. */
static void wipe_unused_on_fork(Region *region, size_t *runs_allowed) {
    region_unused_frames(region);
    for (BitRun run = {0, 0}; bits_next_run(region->scratch, region->writable, &run);) {
        AddressRun unused = frame_addresses(region, run);
        if (*runs_allowed && os_wipe_on_fork(unused.start, unused.size, true)) {
            --*runs_allowed;
            continue;
        }
        if (*runs_allowed)
            os_wipe_on_fork(unused.start, unused.size, false);
        bits_put(region->scratch, run.first, run.end, false);
    }
}

/* Splits the huge pages that are mostly unused. The kernel will not do so once a fork shares
 * them. */
static void prepare_huge_pages(Frames *frames, Region *region) {
    uint64_t spare[PAGE_WORDS];
    for (size_t index = 0; index < region->writable; index++) {
        if (!bit_get(region->occupied, index) || !bit_get(region->whole, index))
            continue;
        if (frame_is_partly_used(region, index) &&
            frame_spare_pages(region, index, spare) >= machine.pages_per_frame / 2)
            release_spare_pages(frames, region, index, frames->prealloc);
        if (bit_get(region->whole, index) && !region->frames[index].forked)
            region->frames[index].forked = true;
    }
}

void frames_before_fork(Frames *frames) {
    FOR_EACH_REGION (region, frames)
        if (frames->huge_pages)
            prepare_huge_pages(frames, region);
    /* If MADV_WIPEONFORK cannot be undone for a run, the run must be recorded as lost. So no more
     * are marked than that table has room for. */
    size_t runs_allowed = MAX_LOST_RUNS - frames->ranges.lost_count;
    FOR_EACH_REGION (region, frames)
        wipe_unused_on_fork(region, &runs_allowed);
}

void frames_after_fork(Frames *frames, bool in_child) {
    FOR_EACH_REGION (region, frames) {
        for (BitRun run = {0, 0}; bits_next_run(region->scratch, region->writable, &run);) {
            AddressRun marked = frame_addresses(region, run);
            if (os_wipe_on_fork(marked.start, marked.size, false))
                continue;
            os_release(marked.start, marked.size);
            frames_retire(frames, region, run);
        }
    }
    if (in_child)
        frames_evict_cached(frames, SIZE_MAX, 0);
}
