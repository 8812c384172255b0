/* Workers under one shared limit, stopped and killed at random. An argument gives the rounds. */
#include "harness.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
#define THREADS 2
#define BLOCKS 3
#define LIMIT (48 * MIB)
#define UNIT (4 * KIB)
#define FIELD_BITS 16
#define FIELD_MASK ((UINT64_C(1) << FIELD_BITS) - 1)

/* The test's own books, which owe nothing to the ledger. */
typedef struct Books {
    _Atomic uint64_t live; /* in units, a bit field for each worker, so that one load sees all */
    _Atomic uint64_t steps[WORKERS], served, refused;
} Books;

typedef struct Block {
    Stamped stamped;
    uint64_t booked;
} Block;

static Books *books;
static inferpool_pool *pool;
static pid_t workers[WORKERS];
static size_t rounds = 48, own_worker;
static bool with_forks, with_overdrafts;

static void book(uint64_t entry) {
    size_t units = 0;
    for (uint64_t live = books->live += entry; live; live >>= FIELD_BITS)
        units += live & FIELD_MASK;
    EXPECT(units * UNIT <= LIMIT);
}

static void drop(Block *block) {
    EXPECT(stamp_holds(&block->stamped, block->stamped.size));
    books->live -= block->booked;
    EXPECT_OK(inferpool_free(pool, block->stamped.block));
    *block = (Block){0};
}

static void fill(Block *block, uint64_t *random) {
    size_t units = 1 + next_random(random) % (next_random(random) % 4 ? 16 * MIB / UNIT : 8);
    bool overdraws = with_overdrafts && next_random(random) % 16 == 0;
    void *start;
    inferpool_status status = inferpool_allocate_with(
        pool, units * UNIT, 0, 0, overdraws ? INFERPOOL_OVERDRAW : 0, &start, NULL);
    EXPECT(status == INFERPOOL_OK || (status == INFERPOOL_ERROR_LIMIT && !overdraws));
    status == INFERPOOL_OK ? books->served++ : books->refused++;
    if (status != INFERPOOL_OK)
        return;
    *block = (Block){{start, units * UNIT, (char)units},
                     overdraws ? 0 : (uint64_t)units << own_worker * FIELD_BITS};
    book(block->booked);
    stamp(&block->stamped);
}

static void live_briefly(void *inherited) {
    Block *blocks = inherited;
    void *own;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    inferpool_free(pool, blocks[0].stamped.block);
    (void)inferpool_allocate(pool, 3 * MIB, 0, 0, &own);
    EXPECT_OK(inferpool_check(pool));
}

static void *work(void *seed) {
    uint64_t random = (uintptr_t)seed;
    Block blocks[BLOCKS] = {0};
    for (;; books->steps[own_worker]++) {
        Block *block = &blocks[next_random(&random) % BLOCKS];
        block->stamped.block ? drop(block) : fill(block, &random);
        if (with_forks && next_random(&random) % 32 == 0)
            EXPECT(run_in_child(live_briefly, blocks) == 0);
    }
    return NULL;
}

static void start_worker(size_t worker, uint64_t seed) {
    workers[worker] = fork();
    EXPECT(workers[worker] >= 0);
    if (workers[worker])
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    own_worker = worker;
    pthread_t thread;
    for (uintptr_t index = 1; index < THREADS; index++)
        EXPECT(pthread_create(&thread, NULL, work, (void *)(uintptr_t)(seed + index)) == 0);
    work((void *)(uintptr_t)seed);
}

static void stop_worker(size_t worker) {
    int status;
    EXPECT(kill(workers[worker], SIGSTOP) == 0);
    EXPECT(waitpid(workers[worker], &status, WUNTRACED) == workers[worker] && WIFSTOPPED(status));
}

static void kill_stopped_worker(size_t worker) {
    books->live &= ~(FIELD_MASK << worker * FIELD_BITS);
    EXPECT(kill(workers[worker], SIGKILL) == 0 &&
           waitpid(workers[worker], NULL, 0) == workers[worker]);
}

/* The harness's timeout catches one that never moves. */
static void await_steps_of_all_but(size_t stopped, uint64_t steps) {
    for (size_t worker = 0; worker < WORKERS; worker++)
        for (uint64_t goal = books->steps[worker] + steps;
             worker != stopped && books->steps[worker] < goal; usleep(200))
            EXPECT(waitpid(workers[worker], NULL, WNOHANG) == 0);
}

static void expect_the_group_within_its_limit(void) {
    for (size_t worker = 0; worker < WORKERS; worker++)
        stop_worker(worker);
    inferpool_stats stats = stats_of(pool);
    EXPECT(with_forks || stats.group_resident_bytes <= LIMIT);
    EXPECT(with_forks || with_overdrafts || !stats.group_overdrawn_bytes);
    for (size_t worker = 0; worker < WORKERS; worker++)
        kill(workers[worker], SIGCONT);
}

static void expect_no_byte_lost(void) {
    while (stats_of(pool).group_processes > 1)
        usleep(1000);
    EXPECT(stats_of(pool).group_resident_bytes == 0);
    void *all = allocate(pool, LIMIT), *more;
    EXPECT(inferpool_allocate(pool, 1, 0, 0, &more) == INFERPOOL_ERROR_LIMIT);
    inferpool_free(pool, all);
    inferpool_trim(pool);
}

static void stress(uint64_t random) {
    *books = (Books){0};
    for (size_t worker = 0; worker < WORKERS; worker++)
        start_worker(worker, next_random(&random));
    for (size_t round = 0; round < rounds; round++) {
        size_t worker = next_random(&random) % WORKERS;
        await_steps_of_all_but(WORKERS, 1 + next_random(&random) % 8);
        expect_the_group_within_its_limit();
        usleep((useconds_t)(next_random(&random) % 1000));
        stop_worker(worker);
        /* Seldom, since the others wait a second for its answer. */
        if (round % 64 == 0)
            await_steps_of_all_but(worker, 50);
        if (next_random(&random) % 2) {
            kill(workers[worker], SIGCONT);
            continue;
        }
        kill_stopped_worker(worker);
        start_worker(worker, next_random(&random));
    }
    for (size_t worker = 0; worker < WORKERS; worker++) {
        stop_worker(worker);
        kill_stopped_worker(worker);
    }
    EXPECT(books->served > rounds && books->refused > rounds / 8);
    expect_no_byte_lost();
}

static void the_limit_holds_whoever_is_stopped_or_killed(void) {
    stress(1);
}

static void only_overdrafts_pass_the_limit(void) {
    with_overdrafts = true;
    stress(2);
}

static void forks_lose_no_bytes(void) {
    with_forks = true;
    stress(3);
}

int main(int count, char **arguments) {
    rounds = count > 1 ? strtoul(arguments[1], NULL, 10) : rounds;
    books = mmap(NULL, sizeof *books, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char group[32];
    (void)snprintf(group, sizeof group, "stress-%d", getpid());
    EXPECT_OK(CONFIGURE(NULL, "shared_limit", "48MiB", "group", group, "huge_pages", "off"));
    EXPECT_OK(inferpool_default(&pool));
    RUN(the_limit_holds_whoever_is_stopped_or_killed);
    RUN(only_overdrafts_pass_the_limit);
    /* ThreadSanitizer cannot follow a thread that is started after a fork among threads. */
#ifndef __SANITIZE_THREAD__
    RUN(forks_lose_no_bytes);
#else
    (void)forks_lose_no_bytes;
#endif
}
