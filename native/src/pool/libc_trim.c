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
/* While a model loads, going without a trim would hold its weights twice. */
#define LONGEST_PAUSE_IN_A_LOAD (100 * MILLISECOND)
/* Counting the chunks stops malloc too. After a count that takes over 5 ms, the next waits 10,000
 * times as long. */
#define SLOW_WALK (5 * MILLISECOND)
#define WALK_PAUSE_FACTOR 10000

/* A growing pool trims libc's heap each time that it has added 8 MiB, or a 32nd of the memory
 * outside the pools if that is more. That bounds what libc's free memory can add to the peak. */
#define LEAST_GROWTH ((size_t)8 << 20)
#define GROWTH_SHARE 32

/* The release thread watches the process for a second at a time. It is quiet if it uses no more
 * processor time than this, and asleep if its threads also wake no more often. */
#define QUIET_CPU_NS (10 * MILLISECOND)
#define ASLEEP_WAKE_UPS 2
#define SECONDS_WATCHED 3

static _Atomic uint64_t put_off_until_ns, next_walk_ns;
static atomic_bool brief_after_load, due_on_growth;
static _Thread_local bool is_loading;
static atomic_size_t growth, growth_to_wait_for = LEAST_GROWTH;
static atomic_size_t free_when_walked; /* libc's free bytes at the last trim, and so not resident */

static struct {
    bool suggested;
    unsigned seconds_left;
    uint64_t next_ns;
    Activity before;
} watch;

/* Counts libc's free chunks, and returns whether a trim would be short enough and gain enough. The
 * caller must then trim. If memory is `needed`, the time to free pages is left out, since faulting
 * in as many takes longer. */
static bool is_brief(bool needed, size_t least_gain, uint64_t longest_pause) {
    if (os_now_ns() < next_walk_ns)
        return false;
    uint64_t started = os_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    LibcHeap heap = os_walk_libc_heap();
    uint64_t walk = os_clock_ns(CLOCK_THREAD_CPUTIME_ID) - started;
    if (walk > SLOW_WALK)
        next_walk_ns = os_now_ns() + walk * WALK_PAUSE_FACTOR;
    size_t gain = excess_over(heap.free_bytes, free_when_walked);
    size_t calls = smaller(heap.free_chunks, heap.free_bytes >> machine.page_shift);
    uint64_t pause = walk + heap.free_chunks * NS_PER_CHUNK + calls * NS_PER_CALL +
                     (needed ? 0 : gain / BYTES_PER_NS);
    bool brief = pause <= longest_pause && gain >= least_gain;
    if (brief || !gain)
        free_when_walked = heap.free_bytes;
    return brief;
}

void libc_trim_set_loading(bool loading) {
    is_loading = loading;
}

/* libc's heap is counted now, while a load takes time anyway, and not in the first request. */
void libc_trim_put_off(uint64_t until_ns, bool or_on_growth) {
    due_on_growth = false;
    put_off_until_ns = until_ns;
    brief_after_load = is_brief(true, 0, LONGEST_PAUSE);
    due_on_growth = or_on_growth && brief_after_load;
}

void libc_trim_on_growth(size_t grown, size_t pooled) {
    if (due_on_growth && atomic_exchange(&due_on_growth, false)) {
        put_off_until_ns = 0;
        os_trim_libc();
    }
    growth += grown;
    if (!grown || growth < growth_to_wait_for)
        return;
    size_t outside = excess_over(process_memory().anonymous + grown, pooled);
    growth_to_wait_for = larger(LEAST_GROWTH, outside / GROWTH_SHARE);
    if (growth < growth_to_wait_for)
        return;
    growth = 0;
    /* A loader frees each weight as it repacks it into the pool, so there is always a gain. */
    if (is_loading ? is_brief(true, 0, LONGEST_PAUSE_IN_A_LOAD)
                   : is_brief(true, LEAST_GROWTH / 2, LONGEST_PAUSE))
        os_trim_libc();
}

void libc_trim_suggest(void) {
    watch.suggested = true;
}

static bool would_go_unnoticed(Activity now) {
    if (!watch.seconds_left || now.cpu_ns > watch.before.cpu_ns + QUIET_CPU_NS)
        return false;
    return now.wake_ups <= watch.before.wake_ups + ASLEEP_WAKE_UPS ||
           is_brief(false, 0, LONGEST_PAUSE);
}

uint64_t libc_trim_if_due(uint64_t now) {
    uint64_t put_off = put_off_until_ns, due = larger(put_off, watch.next_ns);
    if (!put_off && !watch.suggested && !watch.seconds_left)
        return NEVER;
    if (now < due || !atomic_compare_exchange_strong(&put_off_until_ns, &put_off, 0))
        return due;
    if (put_off)
        due_on_growth = false;
    Activity activity = process_program_activity();
    if ((put_off && brief_after_load) || would_go_unnoticed(activity)) {
        os_trim_libc();
        watch.seconds_left = 0;
    } else {
        watch.seconds_left = put_off || watch.suggested ? SECONDS_WATCHED : watch.seconds_left - 1;
    }
    watch.suggested = false;
    watch.before = activity;
    watch.next_ns = now + SECOND;
    return watch.seconds_left ? watch.next_ns : NEVER;
}
