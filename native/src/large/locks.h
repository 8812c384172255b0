/* The large heap has two locks, so that a thread which waits for the kernel holds nobody else up.
 *
 * `blocks` guards all of the heap's state. Alone, it allows freeing a block and placing one on
 * memory that is there already. Whoever adds, moves or releases memory takes `frames` first, and
 * may let go of `blocks` for the length of the system call. */
#ifndef LARGE_LOCKS_H
#define LARGE_LOCKS_H

#include "base/atomics.h"
#include "base/lock.h"
#include "base/ranges.h"
#include "inferpool_private.h"

typedef struct LargeLocks {
    _Alignas(CACHE_LINE) pthread_mutex_t blocks;
    AddressRun in_transit; /* being moved or released: no block is placed here */
    bool drops_for_syscalls;
    /* For benchmarks: how long `blocks` has been held, while `timed`. */
    bool timed;
    uint64_t locked_at_ns;
    inferpool_private_lock_times times;
    pthread_mutex_t frames;
} LargeLocks;

void locks_init(LargeLocks *locks);
void locks_take_blocks(LargeLocks *locks);
void locks_drop_blocks(LargeLocks *locks);
/* Without `drops_for_syscalls`, the caller keeps `blocks` too during its system calls. */
void locks_take_frames(LargeLocks *locks, bool drops_for_syscalls);
void locks_drop_frames(LargeLocks *locks);

/* Call around a system call that takes the memory from these addresses. Other threads may place and
 * free blocks elsewhere meanwhile, so holes and unused frames must be looked up again
 * afterwards. */
void locks_before_syscall(LargeLocks *locks, AddressRun leaving);
void locks_after_syscall(LargeLocks *locks);

static inline bool is_in_transit(const LargeLocks *locks, uintptr_t start, size_t size) {
    AddressRun leaving = locks->in_transit;
    return leaving.start < start + size && start < leaving.start + leaving.size;
}

#endif
