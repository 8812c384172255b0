/* How much of the pool's live memory is requests', and how much stands outside them.
 * The caller holds admission's lock. */
#ifndef ADMISSION_GAUGE_H
#define ADMISSION_GAUGE_H

#include "admission/request.h"

/* What admission asks of the pool, under its own lock. */
typedef struct Meter {
    inferpool_pool *pool;
    Budget *budget;
    size_t (*live)(const inferpool_pool *pool);
    void (*start_peak)(inferpool_pool *pool);
    size_t (*peak)(const inferpool_pool *pool); /* since the latest start */
    void (*stop_peak)(inferpool_pool *pool);
} Meter;

void gauge_init(Meter meter);
size_t gauge_live(void);
/* Live bytes that belong to no request, as far as the latest update could tell. */
size_t gauge_baseline(void);
/* How much more stands than before the latest requests: their results, it may be. */
size_t gauge_leftovers(void);
/* Also tells the budget. */
void gauge_update_baseline(const Crowd *own);

/* `is_first` if no other request is under way in this process. */
void gauge_start(Request *request, bool is_first);
/* For one that was let in while its thread slept, and is still the only one. */
void gauge_start_afresh(Request *request);
/* Passes the measurement on, if there is a useful one. */
void gauge_learn(const Request *request);
void gauge_stop(Request *request);

#endif
