/* The recorder. It cannot deadlock with the GIL: it holds no lock while it asks for the caller's
 * line of Python, and never needs the GIL under a lock. */
#include "trace/trace.h"

#include "base/bits.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/process.h"
#include "budget/cgroup.h"
#include "inferpool_trace.h"
#include "trace/file_choice.h"
#include "trace/history.h"
#include "trace/log.h"
#include "trace/notes.h"
#include "trace/open_marks.h"
#include "trace/retention.h"
#include "trace/sampler.h"
#include "trace/survey_schedule.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A thread looks up its line once it has allocated this much: for every large block, and for
 * enough of the small ones to place a leak. */
#define LINE_AFTER_BYTES ((size_t)64 << 10)
#define MAX_LINE_BYTES 480

typedef struct Sampling {
    uint64_t interval_ns;
    unsigned ticks_between_rooms;
    unsigned rest_multiple; /* see survey_schedule_reset */
} Sampling;

static const Sampling thorough = {SAMPLE_INTERVAL, 10, 20},
                      frugal = {10 * SAMPLE_INTERVAL, 4, 1000};

_Atomic(inferpool_pool *) traced_pool;

static _Atomic(inferpool_private_line_source) line_source;
static _Atomic(size_t (*)(inferpool_pool *, const void *)) capacity_of;
/* In a flight recording, tests for a small block. Those are most of the events, and count only in
 * the digests. */
static _Atomic(bool (*)(inferpool_pool *, const void *)) is_left_out;
static atomic_bool sampler_is_due;
static atomic_bool has_prior_blocks;

static struct {
    pthread_mutex_t lock;
    TraceSource source; /* has a pool while `trace` is set, even after the file has ended */
    char path[PATH_MAX];
    TraceSize size;
    Sampling sampling;
    Cgroup group;
    uint64_t prior_live, inherited;
    pid_t own_pid, parent_pid;
    bool file_is_due; /* a forked child opens its file on its first event, as many only exec */
    uint64_t file_number, mark_count;
} recorder = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct {
    size_t bytes_without_line;
    bool finding_line;
} this_thread;

typedef struct Line {
    size_t length;
    char text[MAX_LINE_BYTES];
} Line;

static void find_line(Line *line) {
    inferpool_private_line_source source = line_source;
    if (source && !this_thread.finding_line) {
        this_thread.finding_line = true;
        line->length = source(line->text, sizeof line->text);
        this_thread.finding_line = false;
    }
}

static void note_prior_blocks(void) {
    recorder.prior_live = recorder.source.live_bytes(recorder.source.pool);
    has_prior_blocks = recorder.prior_live > 0 || recorder.size.ring;
}

/* Call before writing any record. Starts a new segment if need be, and returns whether the file is
 * open. `allocated` is the size of a block that is live but not yet recorded. */
static bool is_writable(size_t allocated) {
    if (log_segment_is_full()) {
        log_begin_segment(excess_over(recorder.source.live_bytes(recorder.source.pool), allocated));
        notes_repeat();
    }
    return log_is_open();
}

static void begin_file(int descriptor, bool is_sibling, size_t allocated) {
    if (recorder.size.ring)
        retention_prune(recorder.path);
    cgroup_locate(&recorder.group);
    FileHeader header = {.parent_pid = (uint32_t)recorder.parent_pid,
                         .is_sibling = is_sibling,
                         .inherited_bytes = recorder.inherited,
                         .prior_live_bytes = recorder.prior_live,
                         .container_limit_bytes = cgroup_limit(&recorder.group),
                         .ring_segments = excess_over(recorder.size.ring / SEGMENT_BYTES, 1)};
    log_open(descriptor, header, recorder.size.cap);
    notes_reset();
    history_reset();
    survey_schedule_reset(recorder.sampling.rest_multiple);
    if (is_writable(allocated)) {
        note_bounds(&recorder.source);
        note_sample(&recorder.source);
    }
    recorder.file_number++;
    sampler_is_due = true;
}

static void end_file(void) {
    if (is_writable(0)) {
        note_high_water();
        note_sample(&recorder.source);
        log_close();
    }
    recorder.file_is_due = false;
    traced_pool = NULL;
}

/* Runs on the sampler's thread. It reads `source`, `sampling` and `group` with no lock, since they
 * change only while there is no sampler. */
static uint64_t tick(void) {
    static unsigned count;
    Survey survey;
    bool has_survey = survey_schedule_tick(recorder.source.overlap, recorder.source.pool, &survey);
    CgroupRoom room = {.unreadable = true};
    if (count++ % recorder.sampling.ticks_between_rooms == 0)
        room = cgroup_tightest(&recorder.group);
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    if (is_writable(0)) {
        if (has_survey)
            note_survey(&survey);
        if (!room.unreadable)
            note_room(room);
        note_bounds(&recorder.source);
        note_sample(&recorder.source);
    }
    bool go_on = log_is_open();
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
    return go_on ? recorder.sampling.interval_ns : 0;
}

void inferpool_private_trace_resume(void) {
    if (sampler_is_due && process_may_start_thread() && atomic_exchange(&sampler_is_due, false))
        sampler_start(tick);
}

/* Returns whether there is a file to write to. Follow it with `leave` either way. */
static bool enter_after(size_t allocated) {
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    if (recorder.file_is_due) {
        int descriptor;
        recorder.file_is_due = false;
        if (open_sibling_recording(recorder.path, &descriptor) == INFERPOOL_OK)
            begin_file(descriptor, true, allocated);
        else
            print_last_error();
    }
    return is_writable(allocated);
}

static bool enter(void) {
    return enter_after(0);
}

static void leave(void) {
    if (!log_is_open() && !recorder.file_is_due)
        traced_pool = NULL;
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
    inferpool_private_trace_resume();
}

static uint32_t site_of(const Line *line) {
    if (line->length)
        return note_site(line->text, line->length, false);
    return open_marks_site(recorder.file_number);
}

static void count_allocation(size_t size) {
    note_growth(size);
    if (!log_is_ring())
        return;
    history_see_allocation(size);
    size_t live = recorder.source.live_bytes(recorder.source.pool);
    history_see_live(excess_over(live, size), live);
}

static void record_allocation(RecordKind kind, const void *block, size_t size, inferpool_tag tag) {
    Line line;
    line.length = 0;
    this_thread.bytes_without_line += size;
    if (kind == RECORD_REFUSE || this_thread.bytes_without_line >= LINE_AFTER_BYTES) {
        this_thread.bytes_without_line = 0;
        find_line(&line);
    }
    if (enter_after(kind == RECORD_ALLOCATE ? size : 0)) {
        note_tag(tag);
        log_append(kind, tag | site_of(&line) << 8, (uintptr_t)block, size);
        if (kind == RECORD_REFUSE)
            note_bounds(&recorder.source);
        else
            count_allocation(size);
    }
    leave();
}

static void record_free(const void *block) {
    /* The file may have no allocation for this block, and then needs its size from here. */
    inferpool_pool *pool = traced_pool;
    size_t capacity = pool && has_prior_blocks ? atomic_load(&capacity_of)(pool, block) : 0;
    if (enter()) {
        note_possible_peak(&recorder.source);
        log_append(RECORD_FREE, 0, (uintptr_t)block, capacity);
    }
    leave();
}

void trace_event(trace_kind kind, const void *block, size_t size, inferpool_tag tag) {
    bool (*test)(inferpool_pool *, const void *) = is_left_out;
    inferpool_pool *pool = traced_pool;
    if (test && pool && block && test(pool, block))
        return;
    int saved_errno = errno;
    if (kind == TRACE_FREE)
        record_free(block);
    else
        record_allocation(kind == TRACE_REFUSE ? RECORD_REFUSE : RECORD_ALLOCATE, block, size, tag);
    errno = saved_errno;
}

bool inferpool_private_trace_is_on(void) {
    return traced_pool;
}

uint64_t inferpool_private_trace_begin_mark(const char *name, size_t length, unsigned depth) {
    uint64_t mark = 0;
    if (!traced_pool)
        return mark;
    Line line = {0};
    find_line(&line);
    if (enter()) {
        mark = ++recorder.mark_count;
        uint32_t site = line.length ? note_site(line.text, line.length, true) : 0;
        open_marks_add(mark, recorder.file_number, site);
        uint32_t label = (uint32_t)smaller(depth, UINT8_MAX) | site << 8;
        log_append_text(RECORD_MARK_BEGIN, label, mark, name, length);
    }
    leave();
    return mark;
}

void inferpool_private_trace_end_mark(uint64_t mark) {
    open_marks_remove(mark);
    if (enter()) {
        log_append(RECORD_MARK_END, 0, mark, 0);
        note_possible_peak(&recorder.source);
        if (!log_is_ring())
            note_sample_if_stale(&recorder.source);
    }
    leave();
}

void trace_wait(const char *name, uint64_t waited_ns) {
    if (!traced_pool)
        return;
    if (enter())
        log_append_text(RECORD_WAIT, 0, waited_ns, name, strlen(name));
    leave();
}

void trace_spill(size_t bytes) {
    KEEP_ERRNO();
    if (enter())
        log_append(RECORD_SPILL, 0, bytes, 0);
    leave();
}

void inferpool_private_trace_note_import(void) {
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    if (is_writable(0)) {
        log_append(RECORD_IMPORT, 0, 0, 0);
        history_see_import();
    }
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
}

static void survey_now(void) {
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    TraceSource source = recorder.source;
    bool is_open = log_is_open();
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
    Survey survey;
    if (!is_open || !survey_schedule_look_now(source.overlap, source.pool, &survey))
        return;
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    if (is_writable(0))
        note_survey(&survey);
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
}

void inferpool_private_trace_note_exit(bool by_sigterm) {
    /* The child of a bare fork has its parent's file, and perhaps a lock that nobody will drop. */
    if (process_skipped_fork_handlers())
        return;
    survey_now();
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    if (is_writable(0)) {
        note_high_water();
        note_sample(&recorder.source);
        log_append(RECORD_EXIT, 0, 0, 0);
        log_expect_ending(by_sigterm ? ENDING_SIGTERM : ENDING_COMPLETE);
    }
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
}

void inferpool_private_trace_note_survival(void) {
    if (process_skipped_fork_handlers())
        return;
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    log_expect_ending(ENDING_NONE);
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
}

void inferpool_private_trace_set_line_source(inferpool_private_line_source source) {
    line_source = source;
}

bool inferpool_private_trace_path(char *path, size_t size) {
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    bool is_asked_for = recorder.source.pool;
    (void)snprintf(path, size, "%s", recorder.path);
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
    return is_asked_for;
}

/* Absolute, since a child may have changed its folder by the time it needs the name. */
static void remember_path(const char *path) {
    char folder[PATH_MAX / 2];
    bool relative = *path != '/' && getcwd(folder, sizeof folder);
    (void)snprintf(recorder.path, sizeof recorder.path, "%s%s%s", relative ? folder : "",
                   relative ? "/" : "", path);
}

inferpool_status trace_configure(TraceSource source, const char *path, TraceSize size) {
    int descriptor = -1;
    bool is_sibling = false;
    /* Open the new file first, so that a failure leaves the present recording as it is. */
    if (*path)
        TRY(open_recording(path, &descriptor, &is_sibling));
    sampler_forbid();
    survey_now();
    mutex_lock(&recorder.lock, LOCK_RECORDER);
    end_file();
    sampler_is_due = false;
    recorder.source = *path ? source : (TraceSource){0};
    capacity_of = source.capacity_of;
    is_left_out = size.ring ? source.is_small : NULL;
    if (*path) {
        remember_path(path);
        recorder.size = size;
        recorder.sampling = size.ring ? frugal : thorough;
        recorder.own_pid = getpid();
        recorder.parent_pid = getppid();
        recorder.inherited = 0;
        has_prior_blocks = true;
        traced_pool = source.pool;
        note_prior_blocks();
        begin_file(descriptor, is_sibling, 0);
    }
    sampler_allow();
    leave();
    return INFERPOOL_OK;
}

void trace_before_fork(void) {
    sampler_forbid();
    mutex_lock(&recorder.lock, LOCK_RECORDER);
}

void trace_after_fork(bool in_child) {
    if (in_child) {
        log_abandon();
        /* getppid is not used, since the parent may have exited before the child's first event. */
        recorder.parent_pid = recorder.own_pid;
        recorder.own_pid = getpid();
        recorder.file_is_due = recorder.source.pool;
        traced_pool = recorder.source.pool;
        if (recorder.source.pool) {
            note_prior_blocks();
            recorder.inherited = process_memory().anonymous;
        }
    }
    sampler_is_due = log_is_open();
    mutex_unlock(&recorder.lock, LOCK_RECORDER);
    sampler_allow();
    /* Python counts threads just after a fork and warns if there are two, so a program with one
     * gets its sampler back later. */
    if (sampler_is_due && (!line_source || process_thread_count() != 1))
        inferpool_private_trace_resume();
}

/* A program may call exit from a signal handler that interrupted the lock's holder. */
__attribute__((destructor)) static void finish_at_exit(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (traced_pool && !process_skipped_fork_handlers() &&
        pthread_mutex_timedlock(&recorder.lock, &deadline) == 0) {
        end_file();
        pthread_mutex_unlock(&recorder.lock);
    }
}
