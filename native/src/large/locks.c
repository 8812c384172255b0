#include "large/locks.h"

#include "base/bits.h"
#include "base/os.h"

void locks_init(LargeLocks *locks) {
    mutex_init_spinning(&locks->blocks);
    mutex_init_spinning(&locks->frames);
}

void locks_take_blocks(LargeLocks *locks) {
    mutex_lock(&locks->blocks, LOCK_LARGE);
    locks->locked_at_ns = locks->timed ? os_now_ns() : 0;
}

void locks_drop_blocks(LargeLocks *locks) {
    if (locks->locked_at_ns) {
        uint64_t held = os_now_ns() - locks->locked_at_ns;
        locks->times.holds++;
        locks->times.total_ns += held;
        locks->times.longest_ns = larger(locks->times.longest_ns, held);
    }
    mutex_unlock(&locks->blocks, LOCK_LARGE);
}

void locks_take_frames(LargeLocks *locks, bool drops_for_syscalls) {
    mutex_lock(&locks->frames, LOCK_FRAMES);
    locks->drops_for_syscalls = drops_for_syscalls;
}

void locks_drop_frames(LargeLocks *locks) {
    mutex_unlock(&locks->frames, LOCK_FRAMES);
}

void locks_before_syscall(LargeLocks *locks, AddressRun leaving) {
    if (!locks->drops_for_syscalls)
        return;
    locks->in_transit = leaving;
    locks_drop_blocks(locks);
}

void locks_after_syscall(LargeLocks *locks) {
    if (!locks->drops_for_syscalls)
        return;
    locks_take_blocks(locks);
    locks->in_transit = (AddressRun){0};
}
