/* Requests from C: one at a time, then a storm of threads and processes. Usage: [SEED [ROUNDS]]. */
#include "admission/turns.h"
#include "harness.h"

#include <signal.h>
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
static size_t rounds = 40;

static void start_pool(const char *limit_name) {
    char group[32];
    (void)snprintf(group, sizeof group, "test-requests-%d", getppid());
    EXPECT_OK(CONFIGURE(NULL, limit_name, "32MiB", "group", group, "wait", "50s"));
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

static void *be_greedy(void *verdicts) {
    size_t bytes = 24 * MIB;
    ((inferpool_status *)verdicts)[0] = serve("once", 1, bytes);
    ((inferpool_status *)verdicts)[1] = inferpool_request_run("twice", 1, take_briefly, &bytes);
    return NULL;
}

static void tell_busy_from_too_large(void *unused) {
    (void)unused;
    start_pool("limit");
    EXPECT_OK(serve("holder", 1, 16 * MIB));
    EXPECT_OK(serve("once", 1, MIB));
    EXPECT_OK(serve("twice", 1, MIB));
    inferpool_request *holder;
    EXPECT_OK(inferpool_request_begin("holder", 1, &holder));
    char *held = allocate(pool, 16 * MIB);
    EXPECT_OK(serve("part of the holder", 1, MIB));
    inferpool_status verdicts[2];
    pthread_t greedy;
    EXPECT(pthread_create(&greedy, NULL, be_greedy, verdicts) == 0);
    while (!stats_of(pool).requests_waiting)
        usleep(1000);
    EXPECT_OK(inferpool_free(pool, held));
    EXPECT_OK(inferpool_request_end(holder, INFERPOOL_OK));
    EXPECT(pthread_join(greedy, NULL) == 0);
    EXPECT(verdicts[0] == INFERPOOL_ERROR_BUSY && verdicts[1] == INFERPOOL_OK);

    EXPECT(serve("once", 9, OVERSIZED) == INFERPOOL_ERROR_LIMIT);
    EXPECT(inferpool_request_begin("once", 9, &holder) == INFERPOOL_ERROR_LIMIT && !holder);
    EXPECT(strstr(inferpool_last_error(), "'once' (too large"));
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.reruns == 1 && stats.busy_refusals == 1 && stats.too_large_refusals == 2);
    EXPECT_OK(CONFIGURE(NULL, "group", "none"));
}

static void test_verdicts(void) {
    EXPECT(run_in_child(tell_busy_from_too_large, NULL) == 0);
}

/* Checked against every subset of the running requests that might be the last to end. */
static void test_passing_never_delays_the_head(void) {
    uint64_t random = seed;
    for (int trial = 0; trial < 2000; trial++) {
        Scene scene = {.room = {NO_CEILING, 100}, .own.has_head = true};
        size_t head = scene.own.head.bytes = next_random(&random) % 101, sizes[6];
        size_t count = next_random(&random) % 6, safe = 100 - head;
        for (size_t i = 0; i < count; i++) {
            sizes[i] = next_random(&random) % 50;
            crowd_add(i % 2 ? &scene.own : &scene.others, (Seat){.bytes = sizes[i]}, COMPANY_ANY);
        }
        for (size_t subset = 0; subset < (size_t)1 << count; subset++) {
            size_t left = 0;
            for (size_t i = 0; i < count; i++)
                left += subset >> i & 1 ? sizes[i] : 0;
            if (left + head <= 100)
                safe = smaller(safe, 100 - head - left);
        }
        EXPECT(turn_passing_bound(&scene) == safe + 1);
    }
}

/* The storm. */

typedef struct Progress {
    atomic_size_t ended[WORKERS][THREADS];
    atomic_bool is_over;
} Progress;

typedef struct Client {
    uint64_t random;
    atomic_size_t *ended;
    size_t bytes;
} Client;

static Progress *progress;

static void serve_in_child(void *unused) {
    (void)unused;
    /* ThreadSanitizer cannot follow the release thread that this may start after the fork. */
#ifndef __SANITIZE_THREAD__
    inferpool_status status = serve("child", 1, MIB);
    EXPECT(status == INFERPOOL_OK || !strstr(inferpool_last_error(), "INFERPOOL_WAIT"));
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
        EXPECT(status == INFERPOOL_OK || status == INFERPOOL_ERROR_LIMIT ||
               (status == INFERPOOL_ERROR_BUSY && !strstr(inferpool_last_error(), "_WAIT")));
        ++*client->ended;
    }
    return NULL;
}

static pid_t start_worker(size_t index, uint64_t random) {
    pid_t worker = fork();
    EXPECT(worker >= 0);
    if (worker)
        return worker;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a failed test leaves none behind, stopped or not */
    start_pool("shared_limit");
    Client clients[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        clients[i] = (Client){random + i, &progress->ended[index][i], 0};
        EXPECT(pthread_create(&threads[i], NULL, be_client, &clients[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(pthread_join(threads[i], NULL) == 0);
    inferpool_stats stats = stats_of(pool);
    EXPECT(!stats.requests_running && !stats.requests_waiting && !stats.live_bytes);
    EXPECT_OK(CONFIGURE(NULL, "shared_limit", "none", "group", "none"));
    _exit(0);
}

/* Every thread of every worker but `spared` must get some more requests through. */
static void await_progress(const pid_t *workers, size_t spared) {
    for (size_t index = 0; index < WORKERS; index++) {
        for (size_t i = 0; index != spared && i < THREADS; i++) {
            size_t goal = progress->ended[index][i] + 2;
            for (int spells = 0; progress->ended[index][i] < goal; spells++) {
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
        await_progress(workers, WORKERS);
        usleep(next_random(&random) % 3000);
        size_t victim = next_random(&random) % WORKERS;
        bool kills = next_random(&random) % 2;
        EXPECT(kill(workers[victim], kills ? SIGKILL : SIGSTOP) == 0);
        EXPECT(waitpid(workers[victim], &status, WUNTRACED) == workers[victim]);
        EXPECT(kills ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : WIFSTOPPED(status));
        await_progress(workers, victim);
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
    RUN(test_passing_never_delays_the_head);
    RUN(test_storm);
    return 0;
}
