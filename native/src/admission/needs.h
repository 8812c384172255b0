/* What each kind of request has been seen to need. The caller holds admission's lock. */
#ifndef ADMISSION_NEEDS_H
#define ADMISSION_NEEDS_H

#include "inferpool_requests.h"

typedef inferpool_private_order Order;
typedef inferpool_private_shape Shape;

typedef enum Certainty {
    NEED_UNKNOWN, /* nothing as large has been measured */
    NEED_BOUNDED, /* but something nearly as large has */
    NEED_ROUGH,   /* only something much larger has */
    NEED_INFERRED,
    NEED_MEASURED
} Certainty;

typedef struct Estimate {
    Certainty certainty;
    size_t bytes;
    bool worth_measuring;
} Estimate;

Estimate needs_estimate(const Order *order);
/* Rises whenever an estimate may have changed. */
uint64_t needs_revision(void);

void needs_note_peak(const Order *order, size_t bytes);
void needs_note_served(const Order *order);
/* It was under way when the pool ran out, so some estimate was low. */
void needs_note_crowding(const Order *order);
/* It was refused beside others, and may or may not be the cause. */
void needs_note_suspect(const Order *order);
/* It was refused alone, on reaching for `bytes` in all. */
void needs_note_excess(const Order *order, size_t bytes, uint64_t now);

/* What a request like this was lately refused on reaching for, or 0. Unread contents match any. */
size_t needs_known_excess(const Order *order, uint64_t now);

#endif
