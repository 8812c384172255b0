/* A process's life, from before main to after it. */
#include "cases.h"

#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { THREADS = 3, SLOTS = 16 };

extern void *early_block;
static void *first_block;
static _Atomic(size_t *) slots[SLOTS];
static atomic_bool stopping;
static atomic_int signals_handled;

static void before_all_libraries(void) {
    first_block = memset(calloc(MIB, 1), 2, MIB);
}
__attribute__((section(".preinit_array"), used)) static void (*first)(void) = before_all_libraries;

static int entries_in(const char *path) {
    DIR *folder = opendir(path);
    int entries = 0;
    while (readdir(folder))
        entries++;
    closedir(folder);
    return entries - 2;
}

static int thread_count(void) {
    return entries_in("/proc/self/task");
}

static void start_release_thread(void) {
    use_a_block(40 * MIB);
    EXPECT((thread_count() > 1) == (pool_if_preloaded() != NULL));
}

static void await(pid_t child) {
    int status = 1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

/* Blocks of both sides change threads. Each holds its size at both ends. */
static void trade_a_block(unsigned *seed) {
    size_t *block = atomic_exchange(&slots[rand_r(seed) % SLOTS], NULL);
    size_t words = 2 + rand_r(seed) % (4 * LARGE / sizeof *block), before = block ? block[0] : 0;
    EXPECT(!block || block[before - 1] == before);
    EXPECT((block = realloc(block, words * sizeof *block)) && (!before || block[0] == before));
    block[0] = block[words - 1] = words;
    free(atomic_exchange(&slots[rand_r(seed) % SLOTS], block));
}

static void *trade(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    while (!stopping) {
        trade_a_block(&seed);
        sched_yield();
    }
    return NULL;
}

static void start_traders(pthread_t *threads) {
    for (uintptr_t nth = 0; nth < THREADS; nth++)
        EXPECT(pthread_create(&threads[nth], NULL, trade, (void *)nth) == 0);
}

CASE(blocks_from_before_main) {
    EXPECT(is_filled(first_block = realloc(first_block, 2 * MIB), 2, MIB));
    EXPECT(is_in_place(first_block, MIB) && is_filled(early_block, 4, MIB));
    free(first_block), free(early_block);
}

CASE(ordinary_buffers_take_no_thread_and_no_descriptor) {
    int descriptors = entries_in("/proc/self/fd");
    for (int round = 0; round < 10; round++)
        use_a_block(100), use_a_block(MIB);
    EXPECT(entries_in("/proc/self/fd") == descriptors);
    for (int round = 0; round < 100; round++)
        use_a_block(MIB);
    EXPECT(thread_count() == 1);
}

CASE(forks_beside_busy_threads) {
    pthread_t threads[THREADS];
    start_release_thread();
    start_traders(threads);
    void *inherited = memset(malloc(MIB), 6, MIB);
    for (unsigned round = 0; round < 20; round++) {
        pid_t child = fork();
        if (child == 0) {
            for (int step = 0; step < 50; step++)
                trade_a_block(&round);
            EXPECT(is_filled(inherited = realloc(inherited, 3 * MIB), 6, MIB));
            EXPECT(is_in_place(memset(inherited, 0, MIB), MIB));
            _exit(0);
        }
        await(child);
    }
    stopping = true;
    for (int nth = 0; nth < THREADS; nth++)
        pthread_join(threads[nth], NULL);
    EXPECT(is_filled(inherited, 6, MIB) && (pooled_bytes() || !pool_if_preloaded()));
}

/* Shells allocate between vfork and exec. */
CASE(a_vfork_child_allocates_and_execs) {
    pid_t child = vfork();
    if (child == 0) {
        use_a_block(40 * MIB);
        execl("/proc/self/exe", "again", "blocks_from_before_main", NULL);
        _exit(1);
    }
    await(child);
    start_release_thread();
}

CASE(exit_beside_busy_threads) {
    pthread_t threads[THREADS];
    start_release_thread();
    start_traders(threads);
    while (!slots[0])
        sched_yield();
}

CASE(the_last_thread_ends_the_process) {
    start_release_thread();
    puts(pool_if_preloaded() ? "pooled" : "plain");
    pthread_exit(NULL);
}

static void *allocate_when_cancelled(void *survived) {
    pthread_cancel(pthread_self());
    use_a_block(40 * MIB);
    *(bool *)survived = true;
    pthread_testcancel();
    return NULL;
}

CASE(malloc_is_no_cancellation_point) {
    pthread_t thread;
    bool survived = false;
    void *result = NULL;
    pthread_create(&thread, NULL, allocate_when_cancelled, &survived);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && survived);
}

static void *allocate_once(void *unused) {
    use_a_block(40 * MIB);
    return unused;
}

CASE(the_first_block_on_the_smallest_stack) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    EXPECT(pthread_create(&thread, &attributes, allocate_once, NULL) == 0);
    pthread_join(thread, NULL);
}

static void replace_a_block(int number) {
    (void)number;
    free(atomic_exchange(&slots[signals_handled++ % SLOTS], malloc(LARGE)));
}

/* glibc's own calls do not survive this, so the program makes none meanwhile. */
CASE(a_signal_handler_interrupts_the_pool) {
    if (!pool_if_preloaded())
        return;
    start_release_thread();
    EXPECT(signal(SIGALRM, replace_a_block) != SIG_ERR);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (size_t step = 0; signals_handled < 300; step++)
        free(malloc(LARGE + step % 50 * 4096));
    signal(SIGALRM, SIG_IGN);
    for (int nth = 0; nth < SLOTS; nth++)
        free(slots[nth]);
    EXPECT(pooled_bytes() == 0);
}

/* This changes nothing, but the kernel refuses it to a process with two threads. */
CASE(calls_that_need_a_single_thread) {
    bool is_allowed = unshare(CLONE_VM) == 0;
    start_release_thread();
    EXPECT((unshare(CLONE_VM) == 0) == is_allowed);
    EXPECT(setuid(getuid()) == 0 && setegid(getegid()) == 0);
    EXPECT(setns(-1, 0) == -1 && errno != 0);
    start_release_thread();
}
