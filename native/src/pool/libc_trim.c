#include "pool/libc_trim.h"

#include "base/bits.h"
#include "base/machine.h"
#include "base/os.h"
#include "base/process.h"

#include <stdatomic.h>
#include <time.h>

/* What a trim takes, measured and rounded up: each free chunk is visited, each of a page or more
 * costs a system call, and each page has to be freed. */
#define NS_PER_CHUNK 100
#define NS_PER_CALL 2500
#define BYTES_PER_NS 12
#define LONGEST_PAUSE (15 * MILLISECOND)
/* Counting the chunks stops malloc too. A busy program's heap is counted only if it is small, and
 * after a slow count there is none for this many times as long. */
#define LARGEST_BUSY_HEAP ((size_t)256 << 20)
#define SLOW_WALK (5 * MILLISECOND)
#define WALK_PAUSE_FACTOR 10000

/* Growing pools look at libc's heap each time that they have added this much, or this share of it.
 */
#define LEAST_GROWTH ((size_t)16 << 20)
#define GROWTH_SHARE 10

#define TRIM_GAP SECOND
/* What a process's threads do in a TRIM_GAP at most, if it is quiet and if it is asleep. */
#define QUIET_CPU_NS (10 * MILLISECOND)
#define ASLEEP_WAKE_UPS 2
#define LOOKS_FOR_SLEEP 3

static _Atomic uint64_t put_off_until_ns, next_walk_ns;
static atomic_bool due_on_growth;
static atomic_size_t growth, growth_to_wait_for = LEAST_GROWTH;
static atomic_size_t free_when_trimmed; /* of libc's heap: that much is free but not resident */

static struct {
    bool suggested;
    unsigned looks_left; /* for a moment at which to make a long trim */
    uint64_t next_ns;
    Activity before;
} state;

static uint64_t time_for_chunks(LibcHeap heap) {
    return heap.free_chunks * NS_PER_CHUNK +
           smaller(heap.free_chunks, heap.free_bytes / machine.page) * NS_PER_CALL;
}

/* Where memory is `needed`, the time to free pages is not counted: it is less than the time that
 * the program is taking to fault as many in. */
static bool trim_if_brief(bool needed, size_t least_gain) {
    if (os_now_ns() < next_walk_ns)
        return false;
    uint64_t started = os_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    LibcHeap heap = os_walk_libc_heap();
    uint64_t walk = os_clock_ns(CLOCK_THREAD_CPUTIME_ID) - started;
    if (walk > SLOW_WALK)
        next_walk_ns = os_now_ns() + walk * WALK_PAUSE_FACTOR;
    free_when_trimmed = smaller(free_when_trimmed, heap.free_bytes);
    size_t gain = excess_over(heap.free_bytes, free_when_trimmed);
    uint64_t pause = walk + time_for_chunks(heap) + (needed ? 0 : gain / BYTES_PER_NS);
    if (pause > LONGEST_PAUSE || gain < least_gain)
        return false;
    os_trim_libc();
    free_when_trimmed = heap.free_bytes;
    return true;
}

void libc_trim_put_off(uint64_t until_ns, bool or_on_growth) {
    put_off_until_ns = until_ns;
    due_on_growth = or_on_growth;
}

void libc_trim_on_growth(size_t grown, size_t pooled) {
    if (due_on_growth && atomic_exchange(&due_on_growth, false) && trim_if_brief(true, 0))
        put_off_until_ns = 0;
    if (put_off_until_ns || (growth += grown) < growth_to_wait_for)
        return;
    size_t outside = excess_over(process_memory().anonymous, pooled - smaller(pooled, grown));
    growth_to_wait_for = larger(LEAST_GROWTH, outside / GROWTH_SHARE);
    if (growth < growth_to_wait_for)
        return;
    growth = 0;
    trim_if_brief(true, LEAST_GROWTH / 2);
}

void libc_trim_suggest(void) {
    state.suggested = true;
}

static bool try_to_trim(bool after_load, size_t pooled) {
    Activity now = process_others_activity();
    bool quiet = state.looks_left && now.cpu_ns < state.before.cpu_ns + QUIET_CPU_NS;
    if (quiet && now.wake_ups <= state.before.wake_ups + ASLEEP_WAKE_UPS) {
        os_trim_libc();
        return true;
    }
    bool may_walk = after_load || quiet ||
                    (state.suggested && process_memory().anonymous <= pooled + LARGEST_BUSY_HEAP);
    return may_walk && trim_if_brief(after_load, 0);
}

uint64_t libc_trim_if_due(uint64_t now, size_t pooled) {
    uint64_t put_off = put_off_until_ns, due = larger(put_off, state.next_ns);
    if (!put_off && !state.suggested && !state.looks_left)
        return NEVER;
    if (now < due || !atomic_compare_exchange_strong(&put_off_until_ns, &put_off, 0))
        return due;
    if (put_off)
        due_on_growth = false;
    if (try_to_trim(put_off, pooled))
        state.looks_left = 0;
    else
        state.looks_left = put_off || state.suggested ? LOOKS_FOR_SLEEP : state.looks_left - 1;
    state.suggested = false;
    state.before = process_others_activity();
    state.next_ns = now + TRIM_GAP;
    return state.looks_left ? state.next_ns : NEVER;
}
