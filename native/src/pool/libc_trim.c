#include "pool/libc_trim.h"

#include "base/bits.h"
#include "base/machine.h"
#include "base/os.h"
#include "base/process.h"

#include <stdatomic.h>

/* What a trim takes, measured and rounded up: each free chunk is visited, each of a page or more
 * costs a system call, and each page has to be freed. */
#define NS_PER_CHUNK 100
#define NS_PER_CALL 2500
#define BYTES_PER_NS 12
#define LONGEST_PAUSE (15 * MILLISECOND)
/* Counting the chunks stops malloc too, and in a larger heap might do so for longer than that. */
#define LARGEST_HEAP_TO_WALK ((size_t)256 << 20)

/* Growing pools look at libc's heap each time that they have added this much, or this share of it.
 */
#define LEAST_GROWTH ((size_t)16 << 20)
#define GROWTH_SHARE 10

#define TRIM_GAP SECOND
/* A process is asleep if its threads use less than this in a TRIM_GAP: an event loop's timers. */
#define ASLEEP_CPU_NS (3 * MILLISECOND / 2)
#define LOOKS_FOR_SLEEP 3

static _Atomic uint64_t put_off_until_ns;
static atomic_bool due_on_growth;
static atomic_size_t growth, growth_to_wait_for = LEAST_GROWTH;
static atomic_size_t free_when_trimmed; /* of libc's heap: that much is free but not resident */

static struct {
    bool suggested;
    unsigned looks_left; /* for a moment at which to make a long trim */
    uint64_t next_ns, others_cpu_ns;
} state;

static uint64_t time_for_chunks(LibcHeap heap) {
    return heap.free_chunks * NS_PER_CHUNK +
           smaller(heap.free_chunks, heap.free_bytes / machine.page) * NS_PER_CALL;
}

/* Where memory is `needed`, the time to free pages is not counted: it is less than the time that
 * the program is taking to fault as many in. */
static bool trim_if_brief(bool needed, size_t least_gain) {
    LibcHeap heap = os_walk_libc_heap();
    free_when_trimmed = smaller(free_when_trimmed, heap.free_bytes);
    uint64_t pause = time_for_chunks(heap) + (needed ? 0 : heap.free_bytes / BYTES_PER_NS);
    if (pause > LONGEST_PAUSE || heap.free_bytes < free_when_trimmed + least_gain)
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
    if (state.looks_left && process_others_cpu_ns() < state.others_cpu_ns + ASLEEP_CPU_NS) {
        os_trim_libc();
        return true;
    }
    if (after_load)
        return trim_if_brief(true, 0);
    return state.suggested && process_memory().anonymous <= pooled + LARGEST_HEAP_TO_WALK &&
           trim_if_brief(false, 0);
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
    state.others_cpu_ns = process_others_cpu_ns();
    state.next_ns = now + TRIM_GAP;
    return state.looks_left ? state.next_ns : NEVER;
}
