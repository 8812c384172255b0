#include "admission/gauge.h"

static Meter meter;
static size_t baseline, measurers;
static size_t floor_bytes; /* what stood when a request last started with none under way */

void gauge_init(Meter of_pool) {
    meter = of_pool;
}

size_t gauge_live(void) {
    return meter.live(meter.pool);
}

size_t gauge_baseline(void) {
    return baseline;
}

size_t gauge_leftovers(void) {
    return excess_over(baseline, floor_bytes);
}

/* Blocks do not say whose they are. While requests run, what stands is at most all that is live,
 * and at least what their needs do not explain. */
void gauge_update_baseline(const Crowd *own) {
    size_t live = gauge_live();
    if (!own->running || live < baseline)
        baseline = live;
    else if (own->company == COMPANY_ANY)
        baseline = larger(baseline, excess_over(live, own->promised));
    size_t told = own->running ? baseline : ALL_THAT_IS_LIVE;
    if (told != meter.budget->baseline)
        budget_set_baseline(meter.budget, told);
}

void gauge_start(Request *request, bool is_first) {
    bool wanted = request->estimate.worth_measuring || request->has_waited;
    request->is_measured = is_first ? wanted : request->estimate.certainty <= NEED_BOUNDED;
    /* The request before may still hold its results, and free them while this one runs. */
    request->floor = request->has_waited || !is_first ? smaller(floor_bytes, baseline) : baseline;
    if (is_first) {
        floor_bytes = baseline;
        meter.budget->baseline = baseline; /* the group has this figure already */
    }
    request->live_at_start = baseline;
    if (request->is_measured && !measurers++)
        meter.start_peak(meter.pool);
}

void gauge_start_afresh(Request *request) {
    request->live_at_start = gauge_live();
    request->floor = smaller(request->floor, request->live_at_start);
    floor_bytes = smaller(floor_bytes, request->live_at_start);
    if (request->is_measured)
        meter.start_peak(meter.pool);
}

void gauge_learn(const Request *request) {
    /* In company the peak is only an upper bound, but that is better than knowing nothing. */
    bool tells = !request->had_company || request->estimate.certainty <= NEED_BOUNDED;
    if (request->is_measured && tells)
        needs_note_peak(&request->order, excess_over(meter.peak(meter.pool), request->floor));
}

void gauge_stop(Request *request) {
    if (request->is_measured && !--measurers)
        meter.stop_peak(meter.pool);
    request->is_measured = false;
}
