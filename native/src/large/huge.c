/* Huge pages are lent, a few at a time. One spot in each is watched, and once that is written the
 * loan is repaid. The loans left open thus estimate the memory that huge pages have wasted. */
#include "large/huge.h"

#include "large/spot.h"

#define MOST_LENT_BYTES ((size_t)32 << 20)
#define CLAIMS_BETWEEN_VAIN_LOOKS 16

static size_t count_loans(const Frames *frames) {
    size_t loans = 0;
    FOR_EACH_REGION (region, frames)
        loans += bits_count(region->on_loan, 0, region->writable);
    return loans;
}

static void settle_loans(Frames *frames) {
    FOR_EACH_REGION (region, frames)
        for (BitRun run = {0, 0}; bits_next_run(region->on_loan, region->writable, &run);)
            for (size_t index = run.first; index < run.end; index++)
                if (spot_is_written(spot_within(frame_start(region, index), machine.frame)))
                    bit_put(region->on_loan, index, false);
}

static size_t frames_to_lend(Frames *frames, size_t wanted, size_t most_bytes) {
    size_t most = most_bytes >> machine.frame_shift;
    if (frames->loan_pause) {
        frames->loan_pause--;
    } else if (count_loans(frames) + wanted > most) {
        settle_loans(frames);
        frames->loan_pause = count_loans(frames) >= most ? CLAIMS_BETWEEN_VAIN_LOOKS : 0;
    }
    return excess_over(most, count_loans(frames));
}

void huge_pages_deal(Frames *frames, Span span, HugeTerms terms) {
    Region *region = span.region;
    BitRun touched = span_frames(span);
    size_t newborn = bits_count(region->newborn, touched.first, touched.end), huge = 0;
    if (!newborn)
        return;
    bool lends = terms != HUGE_ASKED && !frames->always_huge;
    size_t most_lent = larger(MOST_LENT_BYTES, terms == HUGE_TRUSTED ? span.size : 0);
    if (frames->always_huge || (frames->huge_pages && frames_can_add_mappings()))
        huge = lends ? frames_to_lend(frames, newborn, most_lent) : newborn;
    for (BitRun run = {0, touched.first}; bits_next_run(region->newborn, touched.end, &run);) {
        size_t middle = smaller(run.first + huge, run.end);
        huge -= middle - run.first;
        frames_advise(frames, region, (BitRun){run.first, middle}, true);
        frames_advise(frames, region, (BitRun){middle, run.end}, false);
        bits_put(region->on_loan, run.first, middle, lends);
    }
    bits_put(region->newborn, touched.first, touched.end, false);
}
