/* Fresh frames get huge pages on trial. Each is unconfirmed until its canary has been written, and
 * only 32 MiB may be unconfirmed at once. Dense blocks confirm theirs quickly and so keep getting
 * more, while sparse ones waste no more than that. */
#include "large/huge.h"

#include "large/canary.h"

#define MOST_UNCONFIRMED_BYTES ((size_t)32 << 20)
#define CLAIMS_BETWEEN_CHECKS 16

static size_t count_unconfirmed(const Frames *frames) {
    size_t count = 0;
    FOR_EACH_REGION (region, frames)
        count += bits_count(region->unconfirmed, 0, region->writable);
    return count;
}

static void confirm_written(Frames *frames) {
    FOR_EACH_REGION (region, frames)
        for (BitRun run = {0, 0}; bits_next_run(region->unconfirmed, region->writable, &run);)
            for (size_t index = run.first; index < run.end; index++)
                if (canary_is_written(canary_within(frame_start(region, index), machine.frame)))
                    bit_put(region->unconfirmed, index, false);
}

static size_t frames_allowed(Frames *frames, size_t wanted, size_t most_bytes) {
    size_t most = most_bytes >> machine.frame_shift;
    if (frames->confirm_pause) {
        frames->confirm_pause--;
    } else if (count_unconfirmed(frames) + wanted > most) {
        confirm_written(frames);
        frames->confirm_pause = count_unconfirmed(frames) >= most ? CLAIMS_BETWEEN_CHECKS : 0;
    }
    return excess_over(most, count_unconfirmed(frames));
}

void huge_pages_assign(Frames *frames, Span span, HugePolicy policy) {
    Region *region = span.region;
    BitRun touched = span_frames(span);
    size_t needs_advice = bits_count(region->needs_advice, touched.first, touched.end), huge = 0;
    if (!needs_advice)
        return;
    bool is_speculative = policy != HUGE_ALL && !frames->always_huge;
    size_t most_bytes = larger(MOST_UNCONFIRMED_BYTES, policy == HUGE_WHOLE_SPAN ? span.size : 0);
    if (frames->always_huge || (frames->huge_pages && frames_can_add_mappings()))
        huge = is_speculative ? frames_allowed(frames, needs_advice, most_bytes) : needs_advice;
    for (BitRun run = {0, touched.first}; bits_next_run(region->needs_advice, touched.end, &run);) {
        size_t middle = smaller(run.first + huge, run.end);
        huge -= middle - run.first;
        frames_advise(frames, region, (BitRun){run.first, middle}, true);
        frames_advise(frames, region, (BitRun){middle, run.end}, false);
        bits_put(region->unconfirmed, run.first, middle, is_speculative);
    }
    bits_put(region->needs_advice, touched.first, touched.end, false);
}
