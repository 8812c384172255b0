/* The recorder under threads, forks and restarts, with the sanitizers watching. */
#include "harness.h"
#include "inferpool_trace.h"
#include "trace/format.h"

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define THREADS 3

static inferpool_pool *pool;
static atomic_bool stopping;

typedef struct Totals {
    FileHeader header;
    uint64_t count[RECORD_ROOM + 1];
} Totals;

static Totals totals_of(const char *path) {
    Totals totals = {0};
    FILE *file = fopen(path, "rb");
    EXPECT(file && fread(&totals.header, sizeof totals.header, 1, file) == 1);
    EXPECT(memcmp(totals.header.magic, FORMAT_MAGIC, sizeof totals.header.magic) == 0);
    uint64_t time = 0;
    for (Record record; fread(&record, sizeof record, 1, file) == 1 && record.head;) {
        unsigned kind = record.head & 0xFF;
        EXPECT(kind <= RECORD_ROOM && (kind == RECORD_TEXT || record.time >= time));
        time = kind == RECORD_TEXT ? time : record.time;
        totals.count[kind]++;
    }
    EXPECT(fclose(file) == 0);
    return totals;
}

static void *churn(void *seed) {
    Workload workload = {.pool = pool, .random = (uintptr_t)seed, .largest = 256 * KIB};
    for (int step = 0; step < 3000 || !stopping; step++) {
        uint64_t mark = inferpool_private_trace_begin_mark("step", 4, 0);
        workload_step(&workload);
        if (mark)
            inferpool_private_trace_end_mark(mark);
    }
    workload_free_all(&workload);
    return NULL;
}

static void while_threads_churn(void (*action)(void)) {
    pthread_t threads[THREADS];
    stopping = false;
    for (uintptr_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)) == 0);
    if (action)
        action();
    stopping = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* A line source may itself allocate from the pool. */
static size_t allocating_line_source(char *text, size_t size) {
    EXPECT_OK(inferpool_free(pool, allocate(pool, MIB)));
    return (size_t)snprintf(text, size, "host.c:1 in main");
}

static void every_event_of_every_thread_is_recorded(void) {
    inferpool_private_trace_set_line_source(allocating_line_source);
    EXPECT_OK(CONFIGURE(pool, "trace", "threads"));
    uint64_t before = stats_of(pool).allocations;
    while_threads_churn(NULL);
    EXPECT_OK(CONFIGURE(pool, "trace", "none"));
    inferpool_private_trace_set_line_source(NULL);
    Totals totals = totals_of("threads");
    EXPECT(totals.header.ending == ENDING_COMPLETE);
    /* A resize in place is a free and an allocation in the file, and neither in the counters. */
    EXPECT(totals.count[RECORD_ALLOCATE] >= stats_of(pool).allocations - before);
    EXPECT(totals.count[RECORD_ALLOCATE] == totals.count[RECORD_FREE]);
    EXPECT(totals.count[RECORD_MARK_BEGIN] == totals.count[RECORD_MARK_END]);
    EXPECT(totals.count[RECORD_SITE] == 2);
}

static void restart_often(void) {
    for (int round = 0; round < 20; round++) {
        unlink("restarts");
        EXPECT_OK(CONFIGURE(pool, "trace", "restarts", "trace_limit", round % 2 ? "1GiB" : "1000"));
        usleep(1000);
        EXPECT_OK(CONFIGURE(pool, "trace", "none"));
        EXPECT(totals_of("restarts").header.ending != ENDING_NONE);
    }
}

static void recordings_come_and_go_under_load(void) {
    while_threads_churn(restart_often);
}

static void exit_and_survive(void) {
    for (int round = 0; round < 5; round++) {
        for (int mark = 0; mark < 3000; mark++)
            inferpool_private_trace_end_mark(inferpool_private_trace_begin_mark("fill", 4, 0));
        usleep(30000);
        inferpool_private_trace_note_exit(true);
        inferpool_private_trace_note_survival();
    }
}

static void a_ring_goes_round_under_load(void) {
    EXPECT_OK(CONFIGURE(pool, "trace", "ring", "trace_ring", "1MiB"));
    while_threads_churn(exit_and_survive);
    EXPECT_OK(CONFIGURE(pool, "trace", "none", "trace_ring", "none"));
    FILE *file = fopen("ring", "rb");
    uint64_t latest = 0;
    for (long segment = 1; segment < 4; segment++) {
        Record first = {0};
        EXPECT(file && fseek(file, segment * (long)SEGMENT_BYTES, SEEK_SET) == 0);
        EXPECT(fread(&first, sizeof first, 1, file) == 1 && (first.head & 0xFF) == RECORD_SEGMENT);
        latest = first.b > latest ? first.b : latest;
    }
    EXPECT(latest >= 3 && fseek(file, 0, SEEK_END) == 0 && ftell(file) == MIB);
    EXPECT(fclose(file) == 0);
}

static void allocate_once(void *unused) {
    (void)unused;
    EXPECT_OK(inferpool_free(pool, allocate(pool, MIB)));
}

static void each_forked_child_has_its_own_file(void) {
    EXPECT_OK(CONFIGURE(pool, "trace", "forks"));
    char *inherited = allocate(pool, 3 * MIB);
    for (int child = 0; child < 3; child++)
        EXPECT(run_in_child(allocate_once, NULL) == 0);
    EXPECT_OK(CONFIGURE(pool, "trace", "none"));
    EXPECT_OK(inferpool_free(pool, inherited));
    EXPECT(totals_of("forks").count[RECORD_ALLOCATE] == 1);
    glob_t children;
    EXPECT(glob("forks.*", 0, NULL, &children) == 0 && children.gl_pathc == 3);
    for (size_t i = 0; i < children.gl_pathc; i++) {
        Totals totals = totals_of(children.gl_pathv[i]);
        EXPECT(totals.count[RECORD_ALLOCATE] == 1 && totals.header.prior_live_bytes == 3 * MIB);
    }
    globfree(&children);
}

static void only_a_regular_file_is_recorded_to(void) {
    EXPECT(CONFIGURE(pool, "trace", "/dev/null") == INFERPOOL_ERROR_CONFIG);
    EXPECT(CONFIGURE(pool, "trace", ".") == INFERPOOL_ERROR_CONFIG);
    EXPECT(inferpool_private_trace_begin_mark("unrecorded", 10, 0) == 0);
}

static void remove_folder(const char *folder) {
    glob_t files;
    EXPECT(glob("*", 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        unlink(files.gl_pathv[i]);
    globfree(&files);
    EXPECT(chdir("..") == 0 && rmdir(folder) == 0);
}

int main(void) {
    char folder[] = "trace-XXXXXX";
    EXPECT(mkdtemp(folder) && chdir(folder) == 0);
    EXPECT_OK(inferpool_default(&pool));
    RUN(each_forked_child_has_its_own_file);
    RUN(every_event_of_every_thread_is_recorded);
    RUN(recordings_come_and_go_under_load);
    RUN(a_ring_goes_round_under_load);
    RUN(only_a_regular_file_is_recorded_to);
    remove_folder(folder);
}
