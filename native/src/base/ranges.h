/* Reserved address ranges. Changed under the owner's lock, and searched without one. */
#ifndef BASE_RANGES_H
#define BASE_RANGES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_RANGES 64
#define MAX_LOST_RUNS 64
/* Ranges begin and end on whole MiB, so that start and size fit one word and never tear. */
#define RANGE_SHIFT 20

typedef struct AddressRun {
    uintptr_t start;
    size_t size;
} AddressRun;

typedef struct Ranges {
    atomic_size_t count; /* slots ever used; a free one is 0 */
    _Atomic uint64_t packed[MAX_RANGES];
    _Atomic uint64_t *shown; /* a stats page's copy of `packed`, or NULL */
    void *metadata[MAX_RANGES];
    /* Addresses that a failed system call may have given to someone else. */
    atomic_size_t lost_count;
    AddressRun lost[MAX_LOST_RUNS];
} Ranges;

/* Reserves `wanted` bytes, or on refusal less, down to `needed`. The size is 0 on failure. */
AddressRun ranges_reserve(size_t wanted, size_t needed);
/* For a range that was never added. */
void ranges_unreserve(AddressRun run);
/* Makes part of a range writable, and the page behind it: vector kernels read a little past
 * their input. Each range has a spare page at its end for this. */
bool ranges_open(uintptr_t start, size_t size);
bool ranges_add(Ranges *ranges, AddressRun run, void *metadata);
/* Unmaps the slot's range, but for what was lost of it. */
void ranges_remove(Ranges *ranges, size_t slot);

/* How many of these addresses lie in the ranges. Takes no lock. */
size_t ranges_overlap(const Ranges *ranges, uintptr_t start, size_t size);

bool ranges_can_lose(const Ranges *ranges);
void ranges_lose(Ranges *ranges, AddressRun run);
/* The lowest lost run that overlaps these addresses, or NULL. */
const AddressRun *ranges_lost_within(const Ranges *ranges, uintptr_t start, size_t size);

static inline size_t ranges_count(const Ranges *ranges) {
    return atomic_load_explicit(&ranges->count, memory_order_acquire);
}

static inline AddressRun ranges_unpack(uint64_t packed) {
    return (AddressRun){(packed >> 32) << RANGE_SHIFT, (packed & UINT32_MAX) << RANGE_SHIFT};
}

static inline AddressRun ranges_at(const Ranges *ranges, size_t slot) {
    return ranges_unpack(atomic_load_explicit(&ranges->packed[slot], memory_order_acquire));
}

/* The slot of the range that holds `address`, or -1. */
static inline int ranges_find(const Ranges *ranges, uintptr_t address) {
    for (size_t slot = 0, count = ranges_count(ranges); slot < count; slot++) {
        AddressRun run = ranges_at(ranges, slot);
        if (address - run.start < run.size)
            return (int)slot;
    }
    return -1;
}

#endif
