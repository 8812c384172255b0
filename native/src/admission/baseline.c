#include "admission/baseline.h"

#include "base/bits.h"
#include "base/os.h"

/* What requests left and is still there after this long has joined the baseline: a model that was
 * loaded on first use, or a cache. */
#define RESULTS_LIFE (30 * SECOND)

void baseline_update(Baseline *baseline, size_t live, size_t outside, size_t working,
                     bool requests_run, uint64_t now) {
    size_t settled = excess_over(outside, working);
    /* With no update for a whole period, what the last one saw has stayed throughout. */
    if (now - baseline->since_ns >= 2 * RESULTS_LIFE)
        baseline->lowest = baseline->bytes + baseline->held;
    baseline->lowest = smaller(baseline->lowest, settled);
    if (now - baseline->since_ns >= RESULTS_LIFE) {
        baseline->bytes = larger(baseline->bytes, baseline->lowest);
        baseline->after_request = larger(baseline->after_request, baseline->lowest);
        baseline->lowest = settled;
        baseline->since_ns = now;
    }
    if (requests_run) {
        /* `outside` is too low while a request's count lags behind a free, so only `live` lowers
         * the baseline for good. */
        baseline->after_request = smaller(larger(baseline->after_request, baseline->bytes), live);
        baseline->bytes = smaller(baseline->after_request, outside);
    } else {
        baseline->after_request = smaller(baseline->after_request, outside);
        baseline->bytes = outside - smaller(baseline->held, outside - baseline->after_request);
        baseline->recent_rise = baseline->bytes - baseline->after_request;
    }
    baseline->held = outside - baseline->bytes;
}

void baseline_deduct_inputs(Baseline *baseline, size_t inputs) {
    size_t bytes = smaller(inputs, smaller(baseline->recent_rise, baseline->bytes));
    size_t left = larger(baseline->after_request, baseline->bytes) - bytes;
    baseline->recent_rise -= bytes;
    baseline->bytes -= bytes;
    baseline->held += bytes;
    baseline->after_request = smaller(baseline->after_request, left);
}
