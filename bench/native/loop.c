/* The timed loop of the allocation microbenchmarks. */
#include <inferpool.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 64 };

typedef struct loop {
    inferpool_pool *pool; /* NULL stands for malloc */
    size_t size;
    size_t touched_bytes;
    size_t page_bytes;
    double least_seconds;
    atomic_int unready_threads;
} loop;

typedef struct worker {
    loop *loop;
    pthread_t thread;
    double seconds_per_pair; /* negative after a failure */
} worker;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void touch(const loop *job, volatile char *block) {
    for (size_t offset = 0; offset < job->touched_bytes; offset += job->page_bytes)
        block[offset] = 1;
}

static bool pair_on_pool(const loop *job) {
    void *block = NULL;
    if (inferpool_allocate(job->pool, job->size, 0, INFERPOOL_UNTAGGED, &block) != INFERPOOL_OK)
        return false;
    touch(job, block);
    return inferpool_free(job->pool, block) == INFERPOOL_OK;
}

static bool pair_on_malloc(const loop *job) {
    void *block = malloc(job->size);
    if (!block)
        return false;
    touch(job, block);
    free(block);
    return true;
}

static bool run_pairs(const loop *job, size_t count) {
    for (size_t done = 0; done < count; done++)
        if (!(job->pool ? pair_on_pool(job) : pair_on_malloc(job)))
            return false;
    return true;
}

static void *work(void *argument) {
    worker *self = argument;
    loop *job = self->loop;
    bool succeeded = run_pairs(job, 1); /* sets up the thread's caches, untimed */
    atomic_fetch_sub(&job->unready_threads, 1);
    while (atomic_load(&job->unready_threads) > 0)
        sched_yield();

    /* Batches grow, so that reading the clock costs next to nothing. */
    size_t pairs = 0;
    double started = now();
    double seconds = 0;
    do {
        size_t batch = pairs / 8 + 1;
        succeeded = succeeded && run_pairs(job, batch);
        pairs += batch;
        seconds = now() - started;
    } while (succeeded && seconds < job->least_seconds);
    self->seconds_per_pair = succeeded ? seconds / (double)pairs : -1;
    return NULL;
}

/* The seconds that one allocation and its free take on the slowest thread, or -1. */
double inferpool_bench_time_pairs(bool pooled, size_t size, bool touched, int threads,
                                  double least_seconds) {
    loop job = {
        .size = size,
        .touched_bytes = touched ? size : 0,
        .page_bytes = (size_t)sysconf(_SC_PAGESIZE),
        .least_seconds = least_seconds,
        .unready_threads = threads,
    };
    if (threads < 1 || threads > MOST_THREADS)
        return -1;
    if (pooled && inferpool_default(&job.pool) != INFERPOOL_OK)
        return -1;

    worker workers[MOST_THREADS];
    int started = 0;
    for (; started < threads; started++) {
        workers[started].loop = &job;
        if (pthread_create(&workers[started].thread, NULL, work, &workers[started]) != 0)
            break;
    }
    atomic_fetch_sub(&job.unready_threads, threads - started);

    bool succeeded = started == threads;
    double slowest = 0;
    for (int index = 0; index < started; index++) {
        pthread_join(workers[index].thread, NULL);
        double seconds = workers[index].seconds_per_pair;
        succeeded = succeeded && seconds >= 0;
        slowest = seconds > slowest ? seconds : slowest;
    }
    return succeeded ? slowest : -1;
}
