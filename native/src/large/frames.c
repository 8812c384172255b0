#include "large/frames.h"

#include "base/checkers.h"

#include <string.h>

/* The pools keep to half of the kernel's limit on mappings. */
#define MAPPING_LIMIT_SHARE 2
#define MOVE_PAUSE_FRAMES 1024

/* An upper bound on the mappings that all pools have added: two for each frame with a mapping of
 * its own, and one for each boundary inside a frame. */
static atomic_size_t added_mappings;

static size_t mapping_allowance(void) {
    return machine.max_mappings / MAPPING_LIMIT_SHARE;
}

static bool mappings_to_spare(void) {
    return peek(&added_mappings) < mapping_allowance();
}

static void note_own_mapping(Region *region, size_t index) {
    if (!bit_get(region->own_mapping, index))
        added_mappings += 2;
    bit_put(region->own_mapping, index, true);
}

void frames_note_boundaries(Region *region, size_t index, BitRun pages) {
    Frame *frame = &region->frames[index];
    size_t before = frame_boundary_count(frame);
    bits_put(frame->boundaries, pages.first, pages.end, false);
    bit_put(frame->boundaries, pages.first, pages.first > 0);
    if (pages.end < machine.pages_per_frame)
        bit_put(frame->boundaries, pages.end, true);
    added_mappings += frame_boundary_count(frame) - before;
    note_own_mapping(region, index);
}

static BitRun all_pages(void) {
    return (BitRun){0, machine.pages_per_frame};
}

void frames_forget_mappings(Region *region, size_t first, size_t end) {
    for (BitRun run = {0, first}; bits_next_run(region->own_mapping, end, &run);)
        for (size_t index = run.first; index < run.end; index++)
            frames_note_boundaries(region, index, all_pages());
    added_mappings -= 2 * bits_count(region->own_mapping, first, end);
    bits_put(region->own_mapping, first, end, false);
}

bool frames_charge(Frames *frames, Credit *credit, size_t bytes) {
    if (!budget_spend(frames->budget, credit, bytes))
        return false;
    frames->resident += bytes;
    /* Growth below the mark takes back memory that was given up, which shows that it is needed. */
    bool is_new_high = frames->resident >= frames->high_water;
    frames->growth_to_check = is_new_high ? frames->growth_to_check + bytes : 0;
    frames->high_water = larger(frames->high_water, frames->resident);
    return true;
}

void frames_refund(Frames *frames, size_t bytes) {
    frames->resident -= bytes;
    budget_refund(frames->budget, bytes);
}

size_t frames_cached_count(const Frames *frames) {
    size_t count = 0;
    FOR_EACH_REGION (region, frames)
        for (size_t word = 0; word < words_for(region->writable); word++)
            count += count_bits(region->whole[word] & ~region->occupied[word]);
    return count;
}

bool frames_find_cached(const Frames *frames, Region **found, size_t *index) {
    FOR_EACH_REGION (region, frames) {
        for (size_t word = words_for(region->writable); word-- > 0;) {
            uint64_t cached = region->whole[word] & ~region->occupied[word];
            if (cached) {
                *found = region;
                *index = word * WORD_BITS + highest_bit(cached);
                return true;
            }
        }
    }
    return false;
}

static void make_absent(Region *region, size_t index) {
    region->frames[index].forked = false;
    memset(region->frames[index].backed, 0, sizeof region->frames[index].backed);
    bit_put(region->whole, index, false);
    bit_put(region->split, index, false);
    bit_put(region->needs_advice, index, false);
    bit_put(region->unconfirmed, index, false);
}

void frames_retire(Frames *frames, Region *region, BitRun run) {
    for (size_t index = run.first; index < run.end; index++) {
        frames_refund(frames, frame_charge(region, index));
        make_absent(region, index);
    }
    frames_forget_mappings(region, run.first, run.end);
    AddressRun lost = frame_addresses(region, run);
    checkers_forget(lost.start, lost.size);
    ranges_lose(&frames->ranges, lost);
}

bool frames_discard(Frames *frames, AddressRun unused) {
    locks_before_syscall(&frames->locks, unused);
    bool released = os_release(unused.start, unused.size);
    locks_after_syscall(&frames->locks);
    return released;
}

size_t frames_release(Frames *frames, Region *region, size_t first, size_t end) {
    if (!frames_discard(frames, frame_addresses(region, (BitRun){first, end})))
        return 0;
    size_t charged = 0;
    for (size_t index = first; index < end; index++) {
        charged += frame_charge(region, index);
        make_absent(region, index);
    }
    frames_refund(frames, charged);
    return charged;
}

bool frames_split(Frames *frames, Region *region, size_t index) {
    /* A frame with mapping boundaries has been split before, so its huge pages are off already. */
    if (frames->huge_pages && !frame_boundary_count(&region->frames[index])) {
        if (!(bit_get(region->own_mapping, index) || mappings_to_spare()) ||
            !os_advise_huge(frame_start(region, index), machine.frame, false))
            return false;
        note_own_mapping(region, index);
    }
    if (bit_get(region->whole, index))
        bits_put(region->frames[index].backed, 0, machine.pages_per_frame, true);
    bit_put(region->whole, index, false);
    bit_put(region->split, index, true);
    bit_put(region->needs_advice, index, false);
    bit_put(region->unconfirmed, index, false);
    return true;
}

bool frames_can_move(Frames *frames) {
    if (frames->move_pause) {
        frames->move_pause--;
        return false;
    }
    return frames->move_pages && mappings_to_spare() && ranges_can_lose(&frames->ranges);
}

OsOutcome frames_move_pages(Frames *frames, uintptr_t from, AddressRun to) {
    locks_before_syscall(&frames->locks, (AddressRun){from, to.size});
    OsOutcome outcome = os_move(from, to.start, to.size);
    locks_after_syscall(&frames->locks);
    if (outcome == OS_DONE)
        frames->moved_bytes += to.size;
    else
        frames->move_pause = MOVE_PAUSE_FRAMES;
    return outcome;
}

/* One frame a call: before Linux 6.17 a call cannot span mappings, and this way none is partial. */
OsOutcome frames_move(Frames *frames, Region *from, size_t from_index, Region *to,
                      size_t to_index) {
    BitRun target = {to_index, to_index + 1};
    OsOutcome outcome =
        frames_move_pages(frames, frame_start(from, from_index), frame_addresses(to, target));
    if (outcome == OS_LOST)
        frames_retire(frames, to, target);
    if (outcome != OS_DONE)
        return outcome;
    frames_note_boundaries(to, to_index, all_pages());
    bit_put(to->whole, to_index, bit_get(from->whole, from_index));
    bit_put(to->split, to_index, bit_get(from->split, from_index));
    bit_put(to->unconfirmed, to_index, bit_get(from->unconfirmed, from_index));
    bit_put(to->pristine, to_index, false);
    memcpy(to->frames[to_index].backed, from->frames[from_index].backed, sizeof to->frames->backed);
    make_absent(from, from_index);
    return OS_DONE;
}

void frames_copy(Frames *frames, Region *from, size_t from_index, Region *to, size_t to_index) {
    memcpy((void *)frame_start(to, to_index), (void *)frame_start(from, from_index), machine.frame);
    frames_refund(frames, frame_charge(to, to_index));
    make_absent(to, to_index);
    frames_release(frames, from, from_index, from_index + 1);
    /* If the kernel would not release the source, this charges one frame more than the budget has
     * agreed to. */
    frames_charge(frames, &(Credit){.left = machine.frame}, machine.frame);
    bool has_boundaries = frame_boundary_count(&to->frames[to_index]);
    bits_put(to->frames[to_index].backed, 0, machine.pages_per_frame, has_boundaries);
    bit_put(has_boundaries ? to->split : to->whole, to_index, true);
    bit_put(to->pristine, to_index, false);
}

/* Huge-page advice and runs of pages may use half of the allowance. The rest is for moving whole
 * frames. */
bool frames_can_add_mappings(void) {
    return peek(&added_mappings) < mapping_allowance() / 2;
}

void frames_advise(const Frames *frames, Region *region, BitRun run, bool huge) {
    if (run.first == run.end)
        return;
    AddressRun advised = frame_addresses(region, run);
    os_advise_huge(advised.start, advised.size, huge);
    for (size_t index = run.first; index < run.end && huge != frames->always_huge; index++)
        note_own_mapping(region, index);
}

static void advise_unsplit(const Frames *frames, Region *region) {
    for (size_t word = 0; word < words_for(region->frame_count); word++)
        region->scratch[word] = frames->always_huge
                                    ? ~region->own_mapping[word] & ~region->split[word]
                                    : ~region->split[word];
    for (size_t i = 0; i < frames->ranges.lost_count; i++) {
        AddressRun lost = frames->ranges.lost[i];
        if (lost.start - region->start >= region->frame_count << machine.frame_shift)
            continue;
        BitRun run = span_frames((Span){region, lost.start, lost.size});
        bits_put(region->scratch, run.first, run.end, false);
    }
    for (BitRun run = {0, 0}; bits_next_run(region->scratch, region->frame_count, &run);)
        os_advise_huge(frame_start(region, run.first), (run.end - run.first) << machine.frame_shift,
                       frames->always_huge);
}

void frames_set_huge_pages(Frames *frames, bool huge_pages, bool always) {
    always = always && huge_pages;
    if (frames->huge_pages == huge_pages && frames->always_huge == always)
        return;
    frames->always_huge = always;
    frames->huge_pages = huge_pages;
    FOR_EACH_REGION (region, frames)
        advise_unsplit(frames, region);
}
