/* A process's life, from before main to after it. */
#include "cases.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <link.h>
#include <malloc.h>
#include <nss.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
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
    for (int round = 0; round < 5000; round++) /* until a recording's file has to grow */
        free(malloc(LARGE));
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

static void allocate_until_interrupted(void (*handler)(int), int times) {
    EXPECT(signal(SIGALRM, handler) != SIG_ERR);
    for (size_t step = 0; signals_handled < times;) {
        int handled = signals_handled;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
        while (signals_handled == handled)
            free(malloc(LARGE + step++ % 50 * 4096));
    }
}

/* As the destructors do that run when a handler calls exit. */
static void replace_a_block(int number) {
    (void)number;
    size_t *block = slots[signals_handled % SLOTS];
    EXPECT(!block || malloc_usable_size(block) >= LARGE);
    EXPECT(!block || is_filled(block = realloc(block, 2 * LARGE), 5, LARGE));
    free(block);
    slots[signals_handled++ % SLOTS] = memset(malloc(LARGE), 5, LARGE);
}

/* glibc's own calls do not survive this, so the program makes none meanwhile. */
CASE(a_signal_handler_interrupts_the_pool) {
    if (!pool_if_preloaded())
        return;
    start_release_thread();
    allocate_until_interrupted(replace_a_block, 300);
    for (int nth = 0; nth < SLOTS; nth++)
        free(slots[nth]);
    EXPECT(pooled_bytes() == 0);
}

static void start_a_worker(int number) {
    (void)number;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    await(child);
    signals_handled++;
}

/* glibc allows this to a program with one thread, but not what early.c does in each fork. */
CASE(a_signal_handler_forks) {
    if (pool_if_preloaded())
        allocate_until_interrupted(start_a_worker, 40);
}

/* Before glibc 2.34 there is no fork that takes no locks. */
CASE(a_signal_handler_forks_amid_small_blocks) {
    if (!pool_if_preloaded() || !dlsym(RTLD_DEFAULT, "_Fork"))
        return;
    start_release_thread();
    EXPECT(signal(SIGALRM, start_a_worker) != SIG_ERR);
    for (size_t step = 0; signals_handled < 40;) {
        int handled = signals_handled;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
        while (signals_handled == handled)
            free(malloc(2 * KIB + step++ % 50 * 64));
    }
}

static atomic_int loader_id;

static void *load_a_library(void *unused) {
    loader_id = (int)syscall(SYS_gettid);
    EXPECT(dlopen("libm.so.6", RTLD_NOW));
    return unused;
}

static bool waits_for_a_lock(int thread) {
    char path[64], text[16] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", thread);
    int file = open(path, O_RDONLY);
    bool waits = read(file, text, sizeof text - 1) > 0 && atoi(text) == SYS_futex;
    close(file);
    return waits;
}

static int allocate_during_a_dlopen(struct dl_phdr_info *object, size_t size, void *loader) {
    (void)object, (void)size;
    EXPECT(pthread_create(loader, NULL, load_a_library, NULL) == 0);
    for (int polls = 0; polls < 2000 && !(loader_id && waits_for_a_lock(loader_id)); polls++)
        usleep(1000);
    use_a_block(40 * MIB);
    return 1;
}

/* The dlopen waits for the callback to return, and holds a lock that starting a thread needs. */
CASE(a_callback_of_dl_iterate_phdr_allocates) {
    pthread_t loader;
    dl_iterate_phdr(allocate_during_a_dlopen, &loader);
    pthread_join(loader, NULL);
    for (bool cached = pool_if_preloaded(); cached; usleep(10000)) {
        inferpool_stats stats = {.struct_size = sizeof stats};
        POOL_CALL(inferpool_get_stats)(pool_if_preloaded(), &stats, NULL, 0);
        cached = stats.resident_bytes > 4 * MIB;
    }
}

static void *read_long_lines(void *unused) {
    static char text[4 * LARGE];
    FILE *stream = fmemopen(memset(text, 'a', sizeof text), sizeof text, "r");
    while (!stopping) {
        size_t size = LARGE;
        char *line = malloc(size);
        rewind(stream);
        EXPECT(getline(&line, &size, stream) == sizeof text);
        free(line);
    }
    return unused;
}

static void *flush_all_streams(void *unused) {
    while (!stopping)
        EXPECT(fflush(NULL) == 0);
    return unused;
}

/* getline grows its block under a stream's lock, fflush waits for that under the lock of all
 * streams, and a fork needs that one. */
CASE(forks_beside_busy_streams) {
    pthread_t reader, flusher;
    EXPECT(pthread_create(&reader, NULL, read_long_lines, NULL) == 0);
    EXPECT(pthread_create(&flusher, NULL, flush_all_streams, NULL) == 0);
    while (signals_handled < 20)
        start_a_worker(0);
    stopping = true;
    pthread_join(reader, NULL), pthread_join(flusher, NULL);
}

static void *allocate_until_done(void *unused) {
    for (size_t size = MIB; size < 100 * MIB; size *= 2)
        free(malloc(size));
    return unused;
}

static ssize_t await_an_allocation(void *cookie, const char *text, size_t length) {
    (void)text;
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, allocate_until_done, cookie) == 0);
    pthread_join(thread, NULL);
    return (ssize_t)length;
}

CASE(malloc_does_not_wait_for_streams) {
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = await_an_allocation});
    EXPECT(fputc('a', stream) == 'a' && fflush(NULL) == 0);
}

/* early.c is a name service, as those of LDAP and systemd are. */
CASE(a_name_service_allocates) {
    gid_t groups[2];
    EXPECT(__nss_configure_lookup("group", "early") == 0);
    EXPECT(__nss_configure_lookup("initgroups", "early") == 0);
    if (initgroups("someone", 7) == 0)
        EXPECT(getgroups(2, groups) == 2 && groups[0] == 7 && groups[1] == 8);
    else
        EXPECT(errno == EPERM);
}

/* Scripts and daemons count on these numbers, and may write to one that they find open. */
CASE(low_descriptors_stay_free) {
    for (int file = 3; file < 10; file++)
        close(file);
    close(STDIN_FILENO);
    use_a_block(MIB);
    /* The pool's threads open files too, but only for a moment. */
    for (int file = 0, tries = 0; file < 10; file = file ? file + 1 : 3)
        while (fcntl(file, F_GETFD) != -1)
            EXPECT(tries++ < 1000 && usleep(1000) == 0);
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
