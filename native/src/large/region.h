/* One reserved range of the large heap, and the state of its frames. A frame is
 *   absent: no memory behind it;
 *   whole:  charged in full, and perhaps one huge page; or
 *   split:  charged page by page, with huge pages turned off.
 * An occupied frame is never absent. A whole one that is not occupied is cached. */
#ifndef LARGE_REGION_H
#define LARGE_REGION_H

#include "base/bits.h"
#include "base/block.h"
#include "base/machine.h"
#include "base/ranges.h"
#include "large/extent.h"

#define PAGE_WORDS (MAX_PAGES_PER_FRAME / WORD_BITS)

typedef struct Frame {
    /* Pages under blocks that cover the frame in part. One that covers it all sets none. */
    _Alignas(CACHE_LINE) uint64_t used[PAGE_WORDS];
    uint64_t backed[PAGE_WORDS]; /* of a split frame: the pages that are charged */
    uint64_t
        boundaries[PAGE_WORDS]; /* pages at which a mapping may begin; a whole frame has none */
    uint8_t idle_ticks;
    bool forked; /* it was whole at a fork, so another process may map its huge page */
} Frame;

typedef struct Region {
    uintptr_t start;
    size_t frame_count;
    size_t writable;     /* frames from the start that can be touched */
    size_t used_bytes;   /* under occupied spans */
    size_t fenced_bytes; /* the part of `used_bytes` that was lost to a failed system call */
    /* A bit a frame: */
    uint64_t *occupied, *whole, *split;
    uint64_t *pristine;     /* nothing was freed here since it was absent: unused pages are zero */
    uint64_t *own_mapping;  /* a move or advice may have made it a mapping of its own */
    uint64_t *used_lately;  /* since the release thread's last tick */
    uint64_t *needs_advice; /* fresh, and yet to be told which size of page to use */
    uint64_t *unconfirmed;  /* a huge page that has not been seen written: see huge.c */
    uint64_t *scratch;
    Frame *frames;
    Extent **block_at; /* by offset / LARGE_MIN, since no two blocks start closer than that */
    Extent *lowest;
    size_t metadata_size;
} Region;

/* Whole pages of a region. */
typedef struct Span {
    Region *region;
    uintptr_t start;
    size_t size;
} Span;

Region *region_create(AddressRun run);
void region_destroy(Region *region);
bool region_make_writable(Region *region, size_t frame_end);

void span_occupy(Span span);
void span_vacate(Span span);
/* Makes ordinary memory of pages that the program may have protected, locked or given advice on. */
void span_reset(Span span);

/* Marks in `scratch`, and returns, the frames that hold no block and are not absent. */
const uint64_t *region_unused_frames(Region *region);
/* The pages of a frame that are charged but under no block, and their number. */
size_t frame_spare_pages(const Region *region, size_t index, uint64_t *spare);

static inline Span span_of(const Extent *block) {
    return (Span){block->region, block->start, block->size};
}

static inline uintptr_t frame_start(const Region *region, size_t index) {
    return region->start + (index << machine.frame_shift);
}

static inline AddressRun frame_addresses(const Region *region, BitRun run) {
    return (AddressRun){frame_start(region, run.first), (run.end - run.first) * machine.frame};
}

static inline Extent **region_block_at(const Region *region, uintptr_t address) {
    return &region->block_at[(address - region->start) >> LARGE_SHIFT];
}

/* The frames that a span touches. */
static inline BitRun span_frames(Span span) {
    size_t offset = span.start - span.region->start;
    return (BitRun){offset >> machine.frame_shift,
                    (offset + span.size + machine.frame - 1) >> machine.frame_shift};
}

/* The frames that a span covers in full; `first` may lie past `end`. */
static inline BitRun span_full_frames(Span span) {
    size_t offset = span.start - span.region->start;
    return (BitRun){(offset + machine.frame - 1) >> machine.frame_shift,
                    (offset + span.size) >> machine.frame_shift};
}

/* The pages of one frame that a span covers. */
static inline BitRun span_pages(Span span, size_t index) {
    uintptr_t start = frame_start(span.region, index);
    return (BitRun){excess_over(span.start, start) >> machine.page_shift,
                    smaller(span.start + span.size - start, machine.frame) >> machine.page_shift};
}

static inline bool covers_frame(BitRun pages) {
    return pages.end - pages.first == machine.pages_per_frame;
}

static inline bool frame_is_absent(const Region *region, size_t index) {
    return !bit_get(region->whole, index) && !bit_get(region->split, index);
}

static inline bool frame_is_partly_used(const Region *region, size_t index) {
    uint64_t any = 0;
    for (size_t word = 0; word < PAGE_WORDS; word++)
        any |= region->frames[index].used[word];
    return any != 0;
}

static inline size_t frame_boundary_count(const Frame *frame) {
    return bits_count(frame->boundaries, 0, MAX_PAGES_PER_FRAME);
}

/* The bytes of these pages that are not charged, in a frame that is not whole. */
static inline size_t frame_unbacked_bytes(const Frame *frame, BitRun pages) {
    size_t backed = bits_count(frame->backed, pages.first, pages.end);
    return (pages.end - pages.first - backed) << machine.page_shift;
}

static inline size_t frame_charge(const Region *region, size_t index) {
    if (bit_get(region->whole, index))
        return machine.frame;
    return bits_count(region->frames[index].backed, 0, MAX_PAGES_PER_FRAME) << machine.page_shift;
}

#endif
