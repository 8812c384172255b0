/* The totals that the large and the small heap share without a lock. */
#ifndef BASE_BUDGET_H
#define BASE_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define CACHE_LINE 64

typedef struct Budget {
    _Alignas(CACHE_LINE) atomic_size_t resident;
    atomic_size_t ceiling;
    /* With limit=auto the ceiling is an allowance: memory given back must be asked for again. */
    atomic_bool ceiling_follows;
    atomic_size_t peak_resident;
    atomic_size_t released;
} Budget;

static inline size_t peek(const atomic_size_t *value) {
    return atomic_load_explicit(value, memory_order_relaxed);
}

/* For a counter that is written under one lock and read without it. Wraps to subtract. */
static inline void bump(atomic_size_t *counter, size_t change) {
    atomic_store_explicit(counter, peek(counter) + change, memory_order_relaxed);
}

static inline void raise_to(atomic_size_t *peak, size_t value) {
    size_t seen = peek(peak);
    while (seen < value && !atomic_compare_exchange_weak(peak, &seen, value)) {
    }
}

static inline bool budget_has_room(const Budget *budget, size_t bytes) {
    return peek(&budget->resident) + bytes <= peek(&budget->ceiling);
}

static inline bool budget_charge(Budget *budget, size_t bytes) {
    size_t resident = budget->resident;
    do {
        if (resident + bytes > budget->ceiling)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->resident, &resident, resident + bytes));
    raise_to(&budget->peak_resident, resident + bytes);
    return true;
}

static inline void budget_refund(Budget *budget, size_t bytes) {
    if (budget->ceiling_follows)
        budget->ceiling -= bytes;
    budget->resident -= bytes;
    budget->released += bytes;
}

#endif
