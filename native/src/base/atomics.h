/* Counters that threads share without a lock. */
#ifndef BASE_ATOMICS_H
#define BASE_ATOMICS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define CACHE_LINE 64

static inline size_t peek(const atomic_size_t *value) {
    return atomic_load_explicit(value, memory_order_relaxed);
}

/* Adds to a counter that is written under one lock and read without it. To subtract, pass the
 * negated change. */
static inline void bump(atomic_size_t *counter, size_t change) {
    atomic_store_explicit(counter, peek(counter) + change, memory_order_relaxed);
}

static inline void raise_to(atomic_size_t *peak, size_t value) {
    size_t seen = peek(peak);
    while (seen < value && !atomic_compare_exchange_weak(peak, &seen, value)) {
    }
}

#endif
