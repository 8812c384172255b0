/* Blocks on disk. The linker routes the core's system calls through the __wrap_ functions. */
#include "budget/footprint.h"
#include "harness.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#define THREADS 4
#define SPILLING(...) POOL("limit", "4MiB", "spill", folder, __VA_ARGS__)

static char folder[] = "/var/tmp/test-spill-XXXXXX";

static struct {
    size_t calls, failing_call;
    bool persistent, no_nameless_files;
    int error;
} fault;

static bool fails(void) {
    if (!fault.failing_call)
        return false;
    fault.calls++;
    bool due =
        fault.persistent ? fault.calls >= fault.failing_call : fault.calls == fault.failing_call;
    errno = due ? fault.error : errno;
    return due;
}

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails() ? -1 : __real_##name arguments;                                             \
    }

WRAP(ssize_t, pwrite64, (int file, const void *data, size_t size, off_t at), (file, data, size, at))
WRAP(int, fstatfs64, (int file, struct statfs *system), (file, system))
WRAP(int, mkostemp64, (char *pattern, int flags), (pattern, flags))
WRAP(int, mprotect, (void *start, size_t size, int protection), (start, size, protection))
WRAP(int, madvise, (void *start, size_t size, int advice), (start, size, advice))

int __real_fallocate64(int file, int mode, off_t at, off_t size);
int __real_open64(const char *path, int flags, ...);
long __real_syscall(long number, ...);

static struct {
    atomic_bool holds_next_call;
    sem_t is_holding, may_go_on;
} slow_disk;

int __wrap_fallocate64(int file, int mode, off_t at, off_t size) {
    if (atomic_exchange(&slow_disk.holds_next_call, false))
        EXPECT(sem_post(&slow_disk.is_holding) == 0 && sem_wait(&slow_disk.may_go_on) == 0);
    return fails() ? -1 : __real_fallocate64(file, mode, at, size);
}

int __wrap_open64(const char *path, int flags, mode_t mode) {
    bool is_spill = strcmp(path, folder) == 0;
    if (is_spill && fault.no_nameless_files) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return is_spill && fails() ? -1 : __real_open64(path, flags, mode);
}

long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
    bool maps = number == SYS_mmap || number == SYS_mremap;
    return maps && fails() ? -1 : __real_syscall(number, a, b, c, d, e, f);
}

static size_t spilled(inferpool_pool *pool) {
    return stats_of(pool).spilled_bytes;
}

static size_t files_mapped(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps);
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, folder) != NULL;
    fclose(maps);
    return count;
}

static void finish_spilling(inferpool_pool *pool) {
    EXPECT(spilled(pool) == 0 && files_mapped() == 0);
    finish(pool);
}

static bool says(const char *words) {
    return strstr(inferpool_last_error(), words);
}

static void only_what_does_not_fit_is_spilled(void) {
    inferpool_pool *pool = SPILLING("debug", "0");
    char *large = allocate_touched(pool, 8 * MIB);
    size_t on_disk = spilled(pool);
    EXPECT(on_disk >= 8 * MIB && on_disk < 9 * MIB && stats_of(pool).resident_bytes == 0);
    char *fits = allocate_touched(pool, 4 * MIB);
    EXPECT(spilled(pool) == on_disk);
    char *small = allocate_touched(pool, 100);
    void *not_overdrawn;
    EXPECT_OK(inferpool_allocate_with(pool, MIB, 0, 0, INFERPOOL_OVERDRAW, &not_overdrawn, NULL));
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.spilled_bytes > on_disk + MIB && !stats.overdrawn_bytes && !stats.refusals);
    EXPECT(inferpool_owns(pool, large + 5 * MIB) && inferpool_usable_size(pool, large) == 8 * MIB);
    EXPECT(inferpool_free(pool, large + 64) == INFERPOOL_ERROR_ARGUMENT && says("inside a block"));
    EXPECT_OK(inferpool_free(pool, large));
    EXPECT(!inferpool_owns(pool, large) && inferpool_free(pool, large) != INFERPOOL_OK);
    EXPECT_OK(inferpool_free(pool, fits));
    EXPECT_OK(inferpool_free(pool, small));
    EXPECT_OK(inferpool_free(pool, not_overdrawn));
    finish_spilling(pool);
}

static void a_block_grows_onto_the_disk_and_shrinks_back(void) {
    inferpool_pool *pool = SPILLING("debug", "0");
    void *block = allocate_touched(pool, MIB);
    size_t moves = 0;
    for (size_t size = 5 * MIB; size < 11 * MIB; size += 64 * KIB) {
        void *before = block;
        EXPECT_OK(inferpool_reallocate(pool, size, &block));
        moves += block != before;
    }
    EXPECT(moves <= 3 && spilled(pool) >= 10 * MIB);
    EXPECT_OK(inferpool_reallocate(pool, MIB, &block));
    EXPECT(spilled(pool) == 0 && is_filled_with(block, MIB, 0x5a));
    EXPECT_OK(inferpool_free(pool, block));
    finish_spilling(pool);
}

static void *work_at_random(void *workload) {
    for (int step = 0; step < 200; step++)
        workload_step(workload);
    return NULL;
}

/* Sizes, alignments, zeroing and resizes at random. Another thread frees what is left. */
static void threads_never_fail(const char *debug) {
    inferpool_pool *pool = SPILLING("debug", debug);
    Workload workloads[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workloads[i] = (Workload){.pool = pool, .random = i, .largest = 2 * MIB};
        EXPECT(pthread_create(&threads[i], NULL, work_at_random, &workloads[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(pthread_join(threads[i], NULL) == 0);
    EXPECT(spilled(pool) > 0 && stats_of(pool).peak_resident_bytes <= 4 * MIB);
    for (size_t i = 0; i < THREADS; i++)
        workload_free_all(&workloads[i]);
    finish_spilling(pool);
}

static void spilled_blocks_are_ordinary_memory(void) {
    threads_never_fail("0");
    threads_never_fail("1");
}

/* Each side overwrites the block, and must not see the other do so. Returns the child's status. */
static int fork_and_write(inferpool_pool *pool, char *block, size_t size) {
    int written[2], status;
    char before = block[0], byte;
    EXPECT(pipe(written) == 0);
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        close(written[1]);
        EXPECT(read(written[0], &byte, 1) == 0 && is_filled_with(block, size, before));
        memset(block, before + 2, size);
        _exit(inferpool_free(pool, block) != INFERPOOL_OK || spilled(pool) != 0);
    }
    EXPECT(is_filled_with(block, size, before));
    memset(block, before + 1, size);
    close(written[0]);
    close(written[1]);
    EXPECT(waitpid(child, &status, 0) == child && is_filled_with(block, size, (char)(before + 1)));
    return status;
}

static void a_fork_has_its_own_copy(void) {
    /* The second has no room on disk for a copy. */
    const char *limits[] = {"1GiB", "6MiB"};
    for (size_t i = 0; i < 2; i++) {
        inferpool_pool *pool = SPILLING("spill_limit", limits[i]);
        char *block = allocate_touched(pool, 5 * MIB);
        EXPECT(fork_and_write(pool, block, 5 * MIB) == 0);
        EXPECT_OK(CONFIGURE(pool, "spill", "off"));
        EXPECT(fork_and_write(pool, block, 5 * MIB) == 0);
        EXPECT_OK(inferpool_free(pool, block));
        finish_spilling(pool);
    }
}

static void *spill_a_block(void *pool) {
    void *block;
    EXPECT_OK(inferpool_allocate_zeroed(pool, 8 * MIB, 0, 0, &block));
    return block;
}

static void *let_the_disk_go_on(void *unused) {
    usleep(50000);
    EXPECT(sem_post(&slow_disk.may_go_on) == 0);
    return unused;
}

static void expect_one_whole_block(void *pool) {
    EXPECT(spilled(pool) >= 8 * MIB && files_mapped() == 2);
    /* At _exit, ThreadSanitizer would report the parent's threads as never joined. */
    __real_syscall(SYS_exit_group, 0);
}

static void a_slow_disk_holds_up_a_fork_but_no_other_block(void) {
    inferpool_pool *pool = SPILLING("debug", "0");
    pthread_t slow, helper;
    void *block;
    EXPECT(sem_init(&slow_disk.is_holding, 0, 0) == 0 && sem_init(&slow_disk.may_go_on, 0, 0) == 0);
    slow_disk.holds_next_call = true;
    EXPECT(pthread_create(&slow, NULL, spill_a_block, pool) == 0);
    EXPECT(sem_wait(&slow_disk.is_holding) == 0);
    EXPECT_OK(inferpool_free(pool, spill_a_block(pool)));
    EXPECT(pthread_create(&helper, NULL, let_the_disk_go_on, NULL) == 0);
    EXPECT(run_in_child(expect_one_whole_block, pool) == 0);
    EXPECT(pthread_join(helper, NULL) == 0 && pthread_join(slow, &block) == 0);
    EXPECT_OK(inferpool_free(pool, block));
    finish_spilling(pool);
}

/* A sanitizer's record of these writes would take memory too. */
__attribute__((no_sanitize("address", "thread"))) static void take_and_write(inferpool_pool *pool,
                                                                             size_t size) {
    void *block;
    EXPECT_OK(inferpool_allocate_with(pool, size, 0, 0, 0, &block, NULL));
    for (size_t offset = 0; offset < size; offset += 4 * KIB)
        ((volatile char *)block)[offset] = 1;
}

static void spill_under_one_number(void *unused) {
    (void)unused;
    inferpool_pool *pool;
    EXPECT(setenv("INFERPOOL_GROUP", strrchr(folder, '/') + 1, 1) == 0);
    EXPECT_OK(inferpool_default(&pool));
    EXPECT_OK(CONFIGURE(pool, "memory", "256MiB", "spill", folder));
    take_and_write(pool, 256 * MIB);
    size_t on_disk = spilled(pool);
    /* Only a scan of the processes' mappings can mistake the file's pages for memory in use. */
    footprint_accept(footprint_scan());
    take_and_write(pool, 16 * MIB);
    EXPECT(on_disk >= 256 * MIB && spilled(pool) == on_disk);
}

static void spilled_pages_do_not_count_against_one_number(void) {
    for (int is_named = 0; is_named < 2; is_named++) {
        fault.no_nameless_files = is_named;
        EXPECT(run_in_child(spill_under_one_number, NULL) == 0);
    }
    fault.no_nameless_files = false;
}

static void a_refusal_says_what_spilling_could_do(void) {
    inferpool_pool *pool = POOL("limit", "4MiB", "spill_limit", "16MiB");
    EXPECT(is_refused(pool, 8 * MIB) && says("INFERPOOL_SPILL=FOLDER"));
    EXPECT(is_refused(pool, 20 * MIB) && !says("INFERPOOL_SPILL"));
    EXPECT_OK(CONFIGURE(pool, "spill", folder));
    EXPECT(is_refused(pool, 20 * MIB) && says("INFERPOOL_SPILL_LIMIT is 16.0 MiB"));
    void *block;
    EXPECT_OK(inferpool_allocate_with(pool, 20 * MIB, 0, 0, INFERPOOL_OVERDRAW, &block, NULL));
    EXPECT(stats_of(pool).overdrawn_bytes >= 16 * MIB);
    EXPECT_OK(inferpool_free(pool, block));
    finish_spilling(pool);
}

static void pass_the_file_size_limit(void *pool) {
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){6 * MIB, 6 * MIB}) == 0);
    EXPECT(is_refused(pool, 8 * MIB) && says("File too large"));
}

static void a_file_size_limit_is_a_refusal_and_no_signal(void) {
    inferpool_pool *pool = SPILLING("debug", "0");
    EXPECT(run_in_child(pass_the_file_size_limit, pool) == 0);
    finish_spilling(pool);
}

/* Returns whether the failing call was reached. */
static bool run_story(size_t failing_call) {
    inferpool_pool *pool = POOL("limit", "64KiB");
    void *block = NULL;
    fault.calls = 0;
    fault.failing_call = failing_call;
    if (CONFIGURE(pool, "spill", folder) == INFERPOOL_OK &&
        inferpool_allocate_zeroed(pool, 100 * KIB, 2 * MIB, 0, &block) == INFERPOOL_OK) {
        EXPECT(is_filled_with(block, 100 * KIB, 0));
        memset(block, 1, 100 * KIB);
        inferpool_reallocate(pool, 200 * KIB, &block);
        /* A child that cannot have a copy ends, rather than share the parent's. */
        int status = fork_and_write(pool, block, 100 * KIB);
        EXPECT(status == 0 || (WIFEXITED(status) && WEXITSTATUS(status) == EX_OSERR));
        inferpool_reallocate(pool, 10 * KIB, &block);
        EXPECT(is_filled_with(block, 10 * KIB, 2));
    }
    EXPECT_OK(inferpool_free(pool, block));
    fault.failing_call = 0;
    /* The whole of the spill limit is free again. */
    EXPECT_OK(CONFIGURE(pool, "spill", folder, "spill_limit", "192KiB"));
    EXPECT_OK(inferpool_free(pool, allocate_touched(pool, 128 * KIB)));
    finish_spilling(pool);
    return fault.calls >= failing_call;
}

static void each_system_call_fails_in_turn(void) {
    for (int variant = 0; variant < 4; variant++) {
        fault.persistent = variant & 1;
        fault.no_nameless_files = variant & 2;
        fault.error = variant & 2 ? ENOMEM : ENOSPC;
        size_t call = 1;
        while (run_story(call))
            call++;
        printf("%zu calls\n", call - 1);
        EXPECT(call > 20);
    }
    fault.no_nameless_files = false;
}

int main(void) {
    system_facts();
    EXPECT(mkdtemp(folder));
    RUN(only_what_does_not_fit_is_spilled);
    RUN(a_block_grows_onto_the_disk_and_shrinks_back);
    RUN(spilled_blocks_are_ordinary_memory);
    RUN(a_fork_has_its_own_copy);
    RUN(a_slow_disk_holds_up_a_fork_but_no_other_block);
    RUN(spilled_pages_do_not_count_against_one_number);
    RUN(a_refusal_says_what_spilling_could_do);
    RUN(a_file_size_limit_is_a_refusal_and_no_signal);
    RUN(each_system_call_fails_in_turn);
    EXPECT(rmdir(folder) == 0);
    return 0;
}
