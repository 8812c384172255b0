/* An argument gives the number of forks under load. */
#include "base/process.h"
#include "harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* ThreadSanitizer cannot follow a thread that is started after a fork. */
#ifdef __SANITIZE_THREAD__
#define WINDOW "never"
#else
#define WINDOW "16ms"
#endif

static inferpool_pool *pool;
static char *weights, *label, *cached;
static size_t forks = 30;
static atomic_bool stop;

static void set_up(const char *window) {
    pool = POOL("release_after", window);
    weights = allocate_touched(pool, 4 * MIB);
    label = allocate_touched(pool, 100);
    cached = allocate_touched(pool, 16 * MIB);
    inferpool_free(pool, cached);
}

static void expect_intact(void *unused) {
    (void)unused;
    EXPECT(is_filled_with(weights, 4 * MIB, 0x5a) && is_filled_with(label, 100, 0x5a));
    EXPECT_OK(inferpool_check(pool));
}

static void tear_down(void) {
    expect_intact(NULL);
    inferpool_free(pool, weights);
    inferpool_free(pool, label);
    finish(pool);
}

static void expect_reused_frames_inherited(void *block) {
    EXPECT(block == cached && is_filled_with(block, 16 * MIB, 0x5a));
}

static void reuse_the_cache_and_fork(void *unused) {
    char *block = allocate_touched(pool, 16 * MIB);
    EXPECT(run_in_child(expect_reused_frames_inherited, block) == 0);
    inferpool_free(pool, block);
    expect_intact(unused);
}

static void expect_no_cache(void *unused) {
    EXPECT(stats_of(pool).cached_bytes < 64 * KIB && bytes_in_memory(cached, 16 * MIB) == 0);
    reuse_the_cache_and_fork(unused);
}

static void a_child_inherits_blocks_but_not_the_cache(void) {
    set_up("never");
    EXPECT(run_in_child(expect_no_cache, NULL) == 0);
    EXPECT(bytes_in_memory(cached, 16 * MIB) == 16 * MIB);
    reuse_the_cache_and_fork(NULL);
    tear_down();
}

static void expect_own_preallocation(void *unused) {
    (void)unused;
    EXPECT(stats_of(pool).resident_bytes == 0);
    EXPECT(bytes_in_memory(allocate(pool, 8 * MIB), 8 * MIB) == 8 * MIB);
}

static void a_child_preallocates_when_it_first_needs_to(void) {
    pool = POOL("prealloc", "8MiB");
    EXPECT(run_in_child(expect_own_preallocation, NULL) == 0);
    finish(pool);
}

static void expect_release_works(void *unused) {
    inferpool_free(pool, allocate_touched(pool, 8 * MIB));
    EXPECT(resident_falls_to(pool, 4 * MIB + 64 * KIB));
    expect_intact(unused);
}

static void release_works_on_both_sides_with_no_thread_at_the_fork(void) {
    size_t own_threads = process_thread_count();
    set_up("1h");
    EXPECT(process_thread_count() == own_threads + 1);
    EXPECT_OK(CONFIGURE(pool, "release_after", "100ms"));
    EXPECT(run_in_child(expect_release_works, NULL) == 0);
    EXPECT(own_threads > 1 || process_thread_count() == 1);
    EXPECT(resident_falls_to(pool, 4 * MIB + 64 * KIB));
    expect_release_works(NULL);
    tear_down();
}

static void end_the_only_thread(void *unused) {
    set_up("1h");
    pthread_exit(unused);
}

static void the_release_thread_does_not_keep_a_process_alive(void) {
    EXPECT(run_in_child(end_the_only_thread, NULL) == 0);
}

static void *churn(void *seed) {
    Workload workload = {.pool = pool, .random = (uintptr_t)seed, .largest = 3 * MIB};
    while (!stop)
        workload_step(&workload);
    workload_free_all(&workload);
    return NULL;
}

static void work_briefly(void *unused) {
    /* A sanitizer's own locks may be held by the threads that the fork left behind. */
    EXPECT_OK(CONFIGURE(pool, "release_after", "0"));
    inferpool_free(pool, allocate_touched(pool, 100 * KIB));
    inferpool_free(pool, allocate_touched(pool, 100));
    expect_intact(unused);
}

static void forks_amid_busy_threads_do_not_hang(void) {
    set_up(WINDOW);
    pthread_t threads[2];
    for (uintptr_t i = 0; i < 2; i++)
        EXPECT(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)) == 0);
    for (size_t i = 0; i < forks; i++)
        EXPECT(run_in_child(work_briefly, NULL) == 0);
    stop = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    tear_down();
}

int main(int count, char **arguments) {
    forks = count > 1 ? strtoull(arguments[1], NULL, 10) : forks;
    /* An emulator's own thread hides from the release thread that it is the program's last. */
    bool is_emulated = process_thread_count() > 1;
    RUN(a_child_inherits_blocks_but_not_the_cache);
    RUN(a_child_preallocates_when_it_first_needs_to);
    if (strcmp(WINDOW, "never") != 0) {
        if (!is_emulated)
            RUN(the_release_thread_does_not_keep_a_process_alive);
        RUN(release_works_on_both_sides_with_no_thread_at_the_fork);
    }
    RUN(forks_amid_busy_threads_do_not_hang);
    return 0;
}
