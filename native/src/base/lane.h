/* Threads are dealt out to lanes, so that each mostly has its locks to itself. Two threads may
 * share a lane, and nothing depends on a thread keeping its own. */
#ifndef BASE_LANE_H
#define BASE_LANE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define LANE_COUNT 16
#define LANE_TABLE_SHIFT 10

/* A table, since a thread-local variable of a loaded library costs a call, or else static space
 * that other libraries may have used up. An entry is one more than the lane, or 0. */
extern _Atomic uint8_t lane_table[1 << LANE_TABLE_SHIFT];

__attribute__((noinline)) size_t lane_deal(_Atomic uint8_t *entry);

static inline uint64_t thread_identity(void) {
#if defined(__x86_64__)
    uint64_t self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#else
    return (uintptr_t)pthread_self();
#endif
}

static inline _Atomic uint8_t *own_lane_entry(void) {
    uint64_t mixed = thread_identity() * UINT64_C(0x9e3779b97f4a7c15);
    return &lane_table[mixed >> (64 - LANE_TABLE_SHIFT)];
}

static inline size_t dealt_lane(const _Atomic uint8_t *entry) {
    return atomic_load_explicit(entry, memory_order_relaxed);
}

static inline size_t own_lane(void) {
    _Atomic uint8_t *entry = own_lane_entry();
    size_t dealt = dealt_lane(entry);
    return __builtin_expect(dealt != 0, true) ? dealt - 1 : lane_deal(entry);
}

#endif
