#include "trace/survey_schedule.h"

#include "base/bits.h"
#include "base/machine.h"
#include "base/os.h"
#include "inferpool_trace.h"
#include "trace/sampler.h"
#include "trace/survey.h"

#include <stdatomic.h>
#include <sys/resource.h>
#include <time.h>

/* A step that may have stopped the program for longer than this is followed by a longer rest. */
#define STALL (4 * MILLISECOND)
#define STALL_WEIGHT 2
/* A process that uses no more than this in a second is asleep. */
#define ASLEEP_CPU_NS (4 * MILLISECOND)

static atomic_uint rest_factor;
static _Atomic uint64_t next_survey_ns;
static _Atomic int64_t python_bytes;

static struct {
    _Atomic uint64_t used, free, separate, next_ns;
    atomic_bool is_fragmented;
} heap;

static uint64_t rest_after(uint64_t work_ns, uint64_t stall_ns) {
    return (work_ns + (stall_ns > STALL ? stall_ns * STALL_WEIGHT : 0)) * rest_factor;
}

/* Counting visits every free chunk with malloc locked. It is done often while it is quick, and once
 * the heap is fragmented only while the process sleeps. */
static void count_libc_heap(void) {
    uint64_t started = os_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    LibcHeap counts = os_walk_libc_heap();
    heap.used = counts.used_bytes;
    heap.free = counts.free_bytes;
    heap.separate = counts.separate_bytes;
    uint64_t took = os_clock_ns(CLOCK_THREAD_CPUTIME_ID) - started;
    heap.is_fragmented = took > STALL;
    heap.next_ns = os_now_ns() + took * rest_factor;
}

static bool has_slept_for_a_second(uint64_t now) {
    static uint64_t since_ns, cpu_ns;
    if (now < since_ns + SECOND)
        return false;
    uint64_t used = process_program_activity().cpu_ns;
    bool slept = used <= cpu_ns + ASLEEP_CPU_NS && now < since_ns + 2 * SECOND;
    since_ns = now;
    cpu_ns = used;
    return slept;
}

static bool look(Overlap overlap, const void *pool, bool (*is_cancelled)(void), Survey *survey) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    int64_t python = python_bytes;
    *survey = (Survey){.libc_used = heap.used,
                       .libc_free = heap.free,
                       .libc_separate = heap.separate,
                       .python = python > 0 ? (uint64_t)python : 0,
                       .faulted = (uint64_t)usage.ru_minflt << machine.page_shift};
    SurveyCost cost = {0};
    bool worked = survey_mappings(overlap, pool, is_cancelled, survey, &cost);
    next_survey_ns = os_now_ns() + rest_after(cost.total_ns, cost.longest_ns);
    return worked;
}

void survey_schedule_reset(unsigned rest_multiple) {
    rest_factor = rest_multiple;
    next_survey_ns = 0;
}

bool survey_schedule_tick(Overlap overlap, const void *pool, Survey *survey) {
    uint64_t now = os_now_ns();
    if (now >= heap.next_ns && (!heap.is_fragmented || has_slept_for_a_second(now)))
        count_libc_heap();
    return now >= next_survey_ns && look(overlap, pool, sampler_is_stopping, survey);
}

static bool never(void) {
    return false;
}

bool survey_schedule_look_now(Overlap overlap, const void *pool, Survey *survey) {
    return look(overlap, pool, never, survey);
}

void inferpool_private_trace_count_python(int64_t bytes) {
    python_bytes += bytes;
}
