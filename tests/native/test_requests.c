/* Requests from C: one at a time, then a storm of threads and processes. Usage: [SEED [ROUNDS]]. */
#include "base/error.h"
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 3
#define THREADS 3
#define SIZES 8
#define OVERSIZED (100 * MIB)

static inferpool_pool *pool;
static uint64_t seed = 1;
static size_t rounds = 10;

static void start_pool(const char *limit_name, const char *timeout) {
    char group[32];
    (void)snprintf(group, sizeof group, "test-requests-%d", getppid());
    EXPECT_OK(CONFIGURE(NULL, limit_name, "32MiB", "group", group, "wait", timeout));
    EXPECT_OK(inferpool_default(&pool));
}

static inferpool_status take_briefly(void *size) {
    void *block;
    inferpool_status status = inferpool_allocate(pool, *(size_t *)size, 0, 0, &block);
    return status == INFERPOOL_OK ? inferpool_free(pool, block) : status;
}

static inferpool_status serve(const char *name, size_t size, size_t bytes) {
    inferpool_request *request;
    TRY(inferpool_request_begin(name, size, &request));
    return inferpool_request_end(request, take_briefly(&bytes));
}

/* Takes 10 MiB, and once the holder is blocked or has ended 10 more. */
static atomic_bool holder_has_ended;
static atomic_size_t greedy_runs;

static inferpool_status grow_twice(void *unused) {
    (void)unused;
    void *first;
    size_t bytes = 10 * MIB;
    TRY(inferpool_allocate(pool, bytes, 0, 0, &first));
    greedy_runs++;
    while (!holder_has_ended && !stats_of(pool).requests_waiting)
        sched_yield();
    inferpool_status status = take_briefly(&bytes);
    EXPECT_OK(inferpool_free(pool, first));
    return status;
}

static void *be_greedy(void *verdict) {
    *(inferpool_status *)verdict = inferpool_request_run("greedy", 1, grow_twice, NULL);
    return NULL;
}

static void tell_busy_from_too_large(void *unused) {
    (void)unused;
    start_pool("limit", "50s");
    EXPECT_OK(serve("holder", 1, 14 * MIB));
    EXPECT_OK(serve("greedy", 1, 10 * MIB));
    inferpool_request *holder;
    EXPECT_OK(inferpool_request_begin("holder", 1, &holder));
    char *held = allocate(pool, 14 * MIB);
    EXPECT_OK(serve("part of the holder", 1, MIB / 2));
    inferpool_status verdict;
    pthread_t greedy;
    EXPECT(pthread_create(&greedy, NULL, be_greedy, &verdict) == 0);
    while (!greedy_runs)
        sched_yield();
    /* Both have outgrown their estimates, and neither can go on. The one that can be rerun yields.
     */
    EXPECT_OK(take_briefly(&(size_t){10 * MIB}));
    EXPECT_OK(inferpool_free(pool, held));
    holder_has_ended = true;
    EXPECT_OK(inferpool_request_end(holder, INFERPOOL_OK));
    EXPECT(pthread_join(greedy, NULL) == 0);
    EXPECT(verdict == INFERPOOL_OK && greedy_runs == 2);

    EXPECT(serve("huge", 9, OVERSIZED) == INFERPOOL_ERROR_LIMIT);
    EXPECT(strstr(inferpool_last_error(), "'huge' (too large: it needs at least 100.0 MiB)"));
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.reruns == 1 && stats.busy_refusals == 0 && stats.too_large_refusals == 1);
    EXPECT_OK(CONFIGURE(NULL, "group", "none"));
}

static void test_verdicts(void) {
    EXPECT(run_in_child(tell_busy_from_too_large, NULL) == 0);
}

static void *be_refused(void *refusals) {
    for (; *(atomic_size_t *)refusals < 200; ++*(atomic_size_t *)refusals)
        EXPECT(serve("oversized", 1, OVERSIZED) == INFERPOOL_ERROR_LIMIT);
    return NULL;
}

/* ThreadSanitizer checks what a refusal reads of the settings. */
static void change_the_limit_during_refusals(void *unused) {
    (void)unused;
    start_pool("shared_limit", "20s");
    atomic_size_t refusals = 0;
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, be_refused, &refusals) == 0);
    for (size_t i = 0; atomic_load(&refusals) < 200; i++) {
        EXPECT_OK(CONFIGURE(NULL, "shared_limit", i % 2 ? "32MiB" : "48MiB"));
        usleep(50);
    }
    EXPECT(pthread_join(thread, NULL) == 0);
}

static void test_refusals_while_the_limit_changes(void) {
    EXPECT(run_in_child(change_the_limit_during_refusals, NULL) == 0);
}

/* The storm. */

typedef struct Progress {
    atomic_size_t served[WORKERS][THREADS], answered[WORKERS][THREADS];
    atomic_bool is_over;
} Progress;

typedef struct Client {
    uint64_t random;
    atomic_size_t *served, *answered;
    size_t bytes;
} Client;

static Progress *progress;

static void serve_in_child(void *unused) {
    (void)unused;
    /* ThreadSanitizer cannot follow the release thread that this may start after the fork. */
#ifndef __SANITIZE_THREAD__
    inferpool_status status = serve("child", 1, MIB);
    EXPECT(status == INFERPOOL_OK || status == INFERPOOL_ERROR_BUSY);
#endif
}

static inferpool_status work(void *context) {
    Client *client = context;
    void *block;
    TRY(inferpool_allocate(pool, client->bytes, 0, 0, &block));
    uint64_t dice = next_random(&client->random) % 64;
    inferpool_status status = dice < 8 ? serve("nested", 1, MIB) : INFERPOOL_OK;
    if (dice == 8)
        EXPECT(run_in_child(serve_in_child, NULL) == 0);
    usleep(next_random(&client->random) % 500);
    EXPECT_OK(inferpool_free(pool, block));
    return status;
}

static void *be_client(void *context) {
    Client *client = context;
    while (!progress->is_over) {
        uint64_t dice = next_random(&client->random) % 32;
        size_t size = dice ? 1 + next_random(&client->random) % SIZES : OVERSIZED / MIB;
        /* Now and then the size understates the need threefold. */
        client->bytes = size * MIB * (dice < 4 ? 3 : 1);
        inferpool_request *request;
        inferpool_status status = dice % 2 ? inferpool_request_run("a", size, work, client)
                                           : inferpool_request_begin("b", size, &request);
        if (dice % 2 == 0 && status == INFERPOOL_OK)
            status = inferpool_request_end(request, work(client));
        if (client->bytes >= OVERSIZED)
            EXPECT(status == INFERPOOL_ERROR_LIMIT || status == INFERPOOL_ERROR_BUSY);
        else if (client->bytes <= SIZES * MIB)
            EXPECT(status == INFERPOOL_OK || status == INFERPOOL_ERROR_BUSY);
        *client->served += status == INFERPOOL_OK;
        ++*client->answered;
    }
    return NULL;
}

static pid_t start_worker(size_t index, uint64_t random) {
    pid_t worker = fork();
    EXPECT(worker >= 0);
    if (worker)
        return worker;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a failed test leaves none behind, stopped or not */
    start_pool("shared_limit", "200ms");
    Client clients[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        clients[i] =
            (Client){random + i, &progress->served[index][i], &progress->answered[index][i], 0};
        EXPECT(pthread_create(&threads[i], NULL, be_client, &clients[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(pthread_join(threads[i], NULL) == 0);
    inferpool_stats stats = stats_of(pool);
    EXPECT(!stats.requests_running && !stats.requests_waiting && !stats.live_bytes);
    EXPECT_OK(CONFIGURE(NULL, "shared_limit", "none", "group", "none"));
    _exit(0);
}

/* Every thread of every worker but `spared` must raise its count. */
static void await_progress(const pid_t *workers, size_t spared, atomic_size_t counts[][THREADS]) {
    for (size_t index = 0; index < WORKERS; index++) {
        for (size_t i = 0; index != spared && i < THREADS; i++) {
            size_t goal = counts[index][i] + 2;
            for (int spells = 0; counts[index][i] < goal; spells++) {
                EXPECT(spells < 40000 && waitpid(workers[index], NULL, WNOHANG) == 0);
                usleep(1000);
            }
        }
    }
}

static void test_storm(void) {
    progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(progress != MAP_FAILED);
    uint64_t random = seed;
    pid_t workers[WORKERS];
    int status;
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = start_worker(i, next_random(&random));
    for (size_t round = 0; round < rounds; round++) {
        await_progress(workers, WORKERS, progress->served);
        usleep(next_random(&random) % 3000);
        size_t victim = next_random(&random) % WORKERS;
        bool kills = next_random(&random) % 2;
        EXPECT(kill(workers[victim], kills ? SIGKILL : SIGSTOP) == 0);
        EXPECT(waitpid(workers[victim], &status, WUNTRACED) == workers[victim]);
        EXPECT(kills ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : WIFSTOPPED(status));
        /* A stopped worker keeps its room, which may be all of it. Others then time out. */
        await_progress(workers, victim, kills ? progress->served : progress->answered);
        if (kills)
            workers[victim] = start_worker(victim, next_random(&random));
        else
            EXPECT(kill(workers[victim], SIGCONT) == 0);
    }
    progress->is_over = true;
    for (size_t i = 0; i < WORKERS; i++)
        EXPECT(waitpid(workers[i], &status, 0) == workers[i] && status == 0);
}

int main(int count, char **arguments) {
    if (count > 1)
        seed = strtoull(arguments[1], NULL, 10);
    if (count > 2)
        rounds = strtoull(arguments[2], NULL, 10);
    RUN(test_verdicts);
    RUN(test_refusals_while_the_limit_changes);
    RUN(test_storm);
    return 0;
}
