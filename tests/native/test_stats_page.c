/* What another process can read of the default pool. */
#include "base/stats_page.h"
#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS 4
#define SMALL_DRIFT (128 * KIB)

static inferpool_pool *pool;

/* A process has at most one. Returns -1 for none. */
static int own_file(void) {
    int found = -1;
    for (int file = 0; file < 100; file++) {
        struct stat status;
        inferpool_private_worker_stats seen;
        if (fstat(file, &status) != 0 || status.st_nlink != 0 ||
            inferpool_private_read_stats_page(file, &seen) == INFERPOOL_PRIVATE_NO_STATS_PAGE)
            continue;
        EXPECT(found < 0);
        found = file;
    }
    return found;
}

static inferpool_private_worker_stats read_page(void) {
    inferpool_private_worker_stats seen;
    EXPECT(inferpool_private_read_stats_page(own_file(), &seen) == INFERPOOL_PRIVATE_PAGE_READ);
    EXPECT(seen.pid == (uint64_t)getpid());
    return seen;
}

/* Statistics are taken first, since that clears the free lists as a tick does. */
static void expect_agreement(size_t shards) {
    inferpool_stats stats = stats_of(pool);
    inferpool_private_worker_stats seen = read_page();
    EXPECT(seen.live_bytes + shards * SMALL_DRIFT >= stats.live_bytes);
    EXPECT(seen.live_bytes <= stats.live_bytes + shards * SMALL_DRIFT);
    EXPECT(seen.held_bytes == stats.resident_bytes + stats.overdrawn_bytes);
    EXPECT(seen.overdrawn_bytes == stats.overdrawn_bytes && seen.refusals == stats.refusals);
    EXPECT(seen.limit_bytes == stats.limit_bytes);
}

static bool covers(const inferpool_private_worker_stats *seen, const void *block) {
    for (size_t i = 0; i < sizeof seen->ranges / sizeof *seen->ranges; i++)
        if (seen->ranges[i][0] <= (uintptr_t)block && (uintptr_t)block < seen->ranges[i][1])
            return true;
    return false;
}

static void a_freed_block_shows_as_cached(void) {
    for (int round = 0; round < 3; round++) {
        char *block = allocate(pool, 5 * MIB);
        EXPECT(read_page().live_bytes == 5 * MIB);
        inferpool_free(pool, block);
        expect_agreement(0);
        EXPECT(read_page().live_bytes == 0 && read_page().held_bytes >= 5 * MIB);
    }
    inferpool_trim(pool);
    EXPECT(read_page().held_bytes == 0);
}

static void it_shows_where_blocks_lie_and_counts_small_ones(void) {
    char *large = allocate(pool, MIB), *small[1000];
    for (size_t i = 0; i < 1000; i++)
        small[i] = allocate(pool, 4 * KIB);
    inferpool_private_worker_stats seen = read_page();
    EXPECT(covers(&seen, large) && covers(&seen, small[0]) && !covers(&seen, &seen));
    expect_agreement(1);
    for (size_t i = 0; i < 1000; i++)
        inferpool_free(pool, small[i]);
    inferpool_free(pool, large);
    expect_agreement(1);
}

static void *churn(void *workload) {
    for (int step = 0; step < 100; step++)
        workload_step(workload);
    return NULL;
}

static void it_agrees_with_the_statistics_after_racing_threads(void) {
    static Workload loads[THREADS];
    EXPECT_OK(CONFIGURE(pool, "limit", "16MiB"));
    for (size_t i = 0; i < THREADS; i++)
        loads[i] = (Workload){.pool = pool, .random = i + 1, .largest = 4 * MIB, .may_fail = true};
    for (int round = 0; round < 5; round++) {
        pthread_t threads[THREADS];
        for (size_t i = 0; i < THREADS; i++)
            EXPECT(pthread_create(&threads[i], NULL, churn, &loads[i]) == 0);
        for (size_t i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        expect_agreement(SHARD_COUNT);
    }
    for (size_t i = 0; i < THREADS; i++)
        workload_free_all(&loads[i]);
}

static void it_shows_refusals_overdrafts_and_requests(void) {
    inferpool_request *request;
    EXPECT_OK(inferpool_request_begin("work", 1, &request));
    EXPECT(read_page().counts_requests && read_page().requests_running == 1);
    EXPECT_OK(inferpool_request_end(request, INFERPOOL_OK));
    EXPECT(read_page().requests_running == 0);
    void *block;
    EXPECT(is_refused(pool, 20 * MIB));
    EXPECT_OK(inferpool_allocate_with(pool, 20 * MIB, 0, 0, INFERPOOL_OVERDRAW, &block, NULL));
    EXPECT(read_page().overdrawn_bytes >= 4 * MIB && read_page().refusals > 0);
    expect_agreement(1);
    inferpool_free(pool, block);
    EXPECT_OK(CONFIGURE(pool, "limit", "none"));
    EXPECT(!read_page().counts_requests);
    expect_agreement(1);
}

static void work_in_child(void *unused) {
    (void)unused;
    EXPECT(strcmp(read_page().hooked, "second") == 0);
    allocate(pool, 7 * MIB);
    EXPECT(read_page().live_bytes == 10 * MIB);
    expect_agreement(1);
}

static void a_forked_child_has_its_own(void) {
    inferpool_private_set_hooked(pool, "first", true);
    inferpool_private_set_hooked(pool, "second", true);
    inferpool_private_set_hooked(pool, "second", true);
    inferpool_private_set_hooked(pool, "first", false);
    char *block = allocate(pool, 3 * MIB);
    EXPECT(run_in_child(work_in_child, NULL) == 0);
    EXPECT(read_page().live_bytes == 3 * MIB);
    inferpool_free(pool, block);
    expect_agreement(1);
}

static void other_pools_do_not_show(void) {
    inferpool_pool *other = PLAIN_POOL();
    char *block = allocate(other, 9 * MIB);
    EXPECT(read_page().live_bytes == 0);
    inferpool_free(other, block);
    finish(other);
}

static void damage_is_noticed_and_harms_no_pool(void) {
    int file = own_file();
    StatsPage *stats_page =
        mmap(NULL, STATS_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    inferpool_private_worker_stats seen;
    stats_page->large_live = 100 * GIB;
    EXPECT(inferpool_private_read_stats_page(file, &seen) == INFERPOOL_PRIVATE_GARBLED);
    memset(&stats_page->limit, 0xa5, sizeof *stats_page - offsetof(StatsPage, limit));
    EXPECT(inferpool_private_read_stats_page(file, &seen) == INFERPOOL_PRIVATE_GARBLED);
    stats_page->version++;
    EXPECT(inferpool_private_read_stats_page(file, &seen) == INFERPOOL_PRIVATE_OTHER_VERSION);
    stats_page->magic++;
    EXPECT(inferpool_private_read_stats_page(file, &seen) == INFERPOOL_PRIVATE_NO_STATS_PAGE);
    Workload workload = {.pool = pool, .random = 9, .largest = MIB};
    churn(&workload);
    workload_free_all(&workload);
    EXPECT_OK(inferpool_check(pool));
}

/* Answers a system call with `verdict` if its third argument has one of `flags`, or always. */
static void filter(unsigned number, unsigned flags, unsigned verdict) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, flags != 0),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    /* An emulator has no filters. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        _exit(0);
}

static void kill_for_ipc(void) {
    const unsigned calls[] = {SYS_shmget, SYS_shmat,        SYS_shmctl,
                              SYS_pipe2,  SYS_memfd_create, SYS_mq_open};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        filter(calls[i], 0, SECCOMP_RET_KILL_PROCESS);
}

static void as_gvisor(void) {
    filter(SYS_openat, O_TMPFILE & ~O_DIRECTORY, SECCOMP_RET_ERRNO | EOPNOTSUPP);
}

static void without_the_folder(void) {
    kill_for_ipc();
    filter(SYS_openat, O_TMPFILE & ~O_DIRECTORY, SECCOMP_RET_ERRNO | ENOENT);
}

static void with_the_folder_full(void) {
    filter(SYS_pwrite64, 0, SECCOMP_RET_ERRNO | ENOSPC);
}

static void with_no_file_size(void) {
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
}

static void with_few_descriptors(void) {
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20}) == 0);
}

typedef struct Host {
    void (*restrict_process)(void);
    bool is_shown;
} Host;

static void work(void *host) {
    EXPECT_OK(inferpool_default(&pool));
    char *block = allocate_touched(pool, MIB);
    EXPECT(((Host *)host)->is_shown ? read_page().live_bytes == MIB : own_file() < 0);
    EXPECT_OK(inferpool_free(pool, block));
}

static void restrict_then_start(void *host) {
    ((Host *)host)->restrict_process();
    work(host);
    EXPECT(run_in_child(work, host) == 0);
}

static void start_then_restrict(void *host) {
    EXPECT_OK(inferpool_default(&pool));
    ((Host *)host)->restrict_process();
    EXPECT(run_in_child(work, host) == 0);
    EXPECT(read_page().held_bytes == 0);
}

static void no_host_is_harmed(void) {
    Host hosts[] = {{kill_for_ipc, true},        {as_gvisor, true},
                    {without_the_folder, false}, {with_the_folder_full, false},
                    {with_no_file_size, false},  {with_few_descriptors, false}};
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) {
        EXPECT(run_in_child(restrict_then_start, &hosts[i]) == 0);
        EXPECT(run_in_child(start_then_restrict, &hosts[i]) == 0);
    }
}

static void expect_open(void *file) {
    EXPECT(fcntl(*(int *)file, F_GETFD) == 0 && own_file() != *(int *)file);
    EXPECT(read_page().held_bytes == 0);
}

static void reuse_the_descriptor(void *unused) {
    (void)unused;
    EXPECT(close(STDOUT_FILENO) == 0);
    EXPECT_OK(inferpool_default(&pool));
    EXPECT(fcntl(STDOUT_FILENO, F_GETFD) < 0);
    int file = own_file();
    EXPECT(fcntl(file, F_GETFD) == FD_CLOEXEC && dup2(STDERR_FILENO, file) == file);
    EXPECT(run_in_child(expect_open, &file) == 0);
}

static void the_programs_descriptors_stay_its_own(void) {
    EXPECT(run_in_child(reuse_the_descriptor, NULL) == 0);
}

int main(void) {
    RUN(no_host_is_harmed);
    RUN(the_programs_descriptors_stay_its_own);
    EXPECT_OK(CONFIGURE(NULL, "release_after", "never"));
    EXPECT_OK(inferpool_default(&pool));
    RUN(a_freed_block_shows_as_cached);
    RUN(it_shows_where_blocks_lie_and_counts_small_ones);
    RUN(it_agrees_with_the_statistics_after_racing_threads);
    RUN(it_shows_refusals_overdrafts_and_requests);
    RUN(a_forked_child_has_its_own);
    RUN(other_pools_do_not_show);
    RUN(damage_is_noticed_and_harms_no_pool);
}
