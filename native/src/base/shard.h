/* Threads are assigned to 16 shards, each with its own locks, slabs and free list, so that they
 * seldom contend. Two threads may share a shard, and nothing depends on a thread keeping its
 * own. */
#ifndef BASE_SHARD_H
#define BASE_SHARD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define SHARD_COUNT 16
#define SHARD_TABLE_SHIFT 10

/* Maps a hash of the thread's identity to its shard's index plus one, or 0. A thread-local variable
 * in a loaded library would cost a call, or static TLS space that may be used up. */
extern _Atomic uint8_t shard_table[1 << SHARD_TABLE_SHIFT];

__attribute__((noinline)) size_t shard_assign(_Atomic uint8_t *entry);

static inline uint64_t thread_identity(void) {
#if defined(__x86_64__)
    uint64_t self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#else
    return (uintptr_t)pthread_self();
#endif
}

static inline _Atomic uint8_t *own_shard_entry(void) {
    uint64_t mixed = thread_identity() * UINT64_C(0x9e3779b97f4a7c15);
    return &shard_table[mixed >> (64 - SHARD_TABLE_SHIFT)];
}

static inline size_t assigned_shard(const _Atomic uint8_t *entry) {
    return atomic_load_explicit(entry, memory_order_relaxed);
}

static inline size_t own_shard(void) {
    _Atomic uint8_t *entry = own_shard_entry();
    size_t dealt = assigned_shard(entry);
    return __builtin_expect(dealt != 0, true) ? dealt - 1 : shard_assign(entry);
}

#endif
