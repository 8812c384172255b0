#include "large/promotion.h"

#include "large/canary.h"

/* Fewer small pages than this are written before the release thread could look. */
#define LEAST_BYTES ((size_t)8 << 20)
/* The start of a block counts as dense if each of its parts has a written canary. */
#define START_PARTS 8
#define PART_BYTES ((size_t)512 << 10)
/* An operator writes its output at once. What waits longer is a reserve, and may stay sparse. */
#define LOOKS 50

void promotion_consider(Promotion *promotion, const Frames *frames, const Extent *block) {
    const Region *region = block->region;
    BitRun full = span_full_frames(span_of(block)), fresh = {0, full.first};
    if (block->size < LEAST_BYTES || !frames->huge_pages || frames->always_huge ||
        !bits_next_run(region->pristine, full.end, &fresh))
        return;
    size_t with_small_pages = excess_over(bits_count(region->pristine, full.first, full.end),
                                          bits_count(region->unconfirmed, full.first, full.end));
    if (with_small_pages << machine.frame_shift < LEAST_BYTES)
        return;
    promotion->block = block;
    promotion->first_fresh = fresh.first;
    promotion->looks_left = LOOKS;
}

/* Stops at the first unwritten canary, since some kernels give small pages to a frame that is read
 * before it is written. */
static bool starts_densely(const Promotion *promotion) {
    const Region *region = promotion->block->region;
    for (size_t part = 0; part < START_PARTS; part++) {
        Span span = {promotion->block->region,
                     frame_start(region, promotion->first_fresh) + part * PART_BYTES, PART_BYTES};
        if (!bit_get(region->pristine, span_frames(span).first) ||
            !canary_is_written(canary_within(span.start, span.size)))
            return false;
    }
    return true;
}

void promotion_look(Promotion *promotion, const Frames *frames) {
    if (!promotion_is_pending(promotion))
        return;
    promotion->looks_left--;
    if (!frames->huge_pages || !frames_can_add_mappings() || !starts_densely(promotion))
        return;
    promotion->looks_left = 0;
    Region *region = promotion->block->region;
    BitRun full = span_full_frames(span_of(promotion->block));
    for (BitRun run = {0, full.first}; bits_next_run(region->whole, full.end, &run);)
        frames_advise(frames, region, run, true);
}
