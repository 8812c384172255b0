#include "large/region.h"

#include "base/os.h"

#define BITMAP_COUNT 9

Region *region_create(AddressRun run) {
    size_t frame_count = run.size >> machine.frame_shift, words = words_for(frame_count);
    size_t frames_at =
        round_up(sizeof(Region) + BITMAP_COUNT * words * sizeof(uint64_t), _Alignof(Frame));
    size_t size =
        frames_at + frame_count * sizeof(Frame) + (run.size >> LARGE_SHIFT) * sizeof(Extent *);
    Region *made = os_map(size);
    if (!made)
        return NULL;
    *made = (Region){.start = run.start, .frame_count = frame_count, .metadata_size = size};
    uint64_t **bitmaps[BITMAP_COUNT] = {&made->occupied,     &made->whole,       &made->split,
                                        &made->pristine,     &made->own_mapping, &made->used_lately,
                                        &made->needs_advice, &made->unconfirmed, &made->scratch};
    uint64_t *next = (uint64_t *)(made + 1);
    for (size_t i = 0; i < BITMAP_COUNT; i++, next += words)
        *bitmaps[i] = next;
    made->frames = (Frame *)((char *)made + frames_at);
    made->block_at = (Extent **)(made->frames + frame_count);
    return made;
}

void region_destroy(Region *region) {
    os_unmap((uintptr_t)region, region->metadata_size);
}

bool region_make_writable(Region *region, size_t frame_end) {
    if (frame_end <= region->writable)
        return true;
    size_t size = (frame_end - region->writable) << machine.frame_shift;
    if (!ranges_open(frame_start(region, region->writable), size))
        return false;
    region->writable = frame_end;
    return true;
}

static void mark_edge(Span span, size_t index, bool used) {
    BitRun pages = span_pages(span, index);
    if (covers_frame(pages))
        return;
    bits_put(span.region->frames[index].used, pages.first, pages.end, used);
    bit_put(span.region->occupied, index, used || frame_is_partly_used(span.region, index));
}

static void mark(Span span, bool used) {
    BitRun touched = span_frames(span);
    span.region->used_bytes += used ? span.size : -span.size;
    bits_put(span.region->occupied, touched.first, touched.end, used);
    bits_put(span.region->used_lately, touched.first, touched.end, true);
    mark_edge(span, touched.first, used);
    if (touched.end - touched.first > 1)
        mark_edge(span, touched.end - 1, used);
}

void span_occupy(Span span) {
    mark(span, true);
}

void span_vacate(Span span) {
    mark(span, false);
    BitRun touched = span_frames(span);
    bits_put(span.region->pristine, touched.first, touched.end, false);
}

void span_reset(Span span) {
    os_reset_attributes(span.start, span.size);
    /* Locked pages are unlocked, unless the program has called mlockall. That shows in the region's
     * own metadata being locked too. */
    if (os_is_locked(span.start, span.size) && !os_is_locked((uintptr_t)span.region, machine.page))
        os_unlock(span.start, span.size);
}

const uint64_t *region_unused_frames(Region *region) {
    for (size_t word = 0; word < words_for(region->writable); word++)
        region->scratch[word] =
            (region->whole[word] | region->split[word]) & ~region->occupied[word];
    return region->scratch;
}

size_t frame_spare_pages(const Region *region, size_t index, uint64_t *spare) {
    const Frame *frame = &region->frames[index];
    bool covered = bit_get(region->occupied, index) && !frame_is_partly_used(region, index);
    for (size_t word = 0; word < PAGE_WORDS; word++)
        spare[word] = frame->backed[word];
    if (bit_get(region->whole, index))
        bits_put(spare, 0, machine.pages_per_frame, true);
    for (size_t word = 0; word < PAGE_WORDS; word++)
        spare[word] &= covered ? 0 : ~frame->used[word];
    return bits_count(spare, 0, MAX_PAGES_PER_FRAME);
}
