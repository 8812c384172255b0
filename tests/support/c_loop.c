/* The timed loop of the allocation microbenchmarks. */
#include <inferpool.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 64 };

typedef struct loop {
    inferpool_pool *pool; /* NULL stands for malloc */
    size_t size;
    size_t live_blocks; /* 0: one block comes and goes */
    size_t touched_bytes;
    size_t page_bytes;
    double least_seconds;
    atomic_int unready_threads;
} loop;

typedef struct worker {
    loop *loop;
    int index;
    void **blocks;
    size_t filled;
    uint64_t random;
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

static void *obtain(const loop *job, size_t size) {
    if (!job->pool)
        return malloc(size);
    void *block = NULL;
    inferpool_allocate(job->pool, size, 0, INFERPOOL_UNTAGGED, &block);
    return block;
}

static bool give_back(const loop *job, void *block) {
    if (job->pool)
        return inferpool_free(job->pool, block) == INFERPOOL_OK;
    free(block);
    return true;
}

static bool repeat_one_block(const loop *job, size_t count) {
    for (size_t done = 0; done < count; done++) {
        void *block = obtain(job, job->size);
        if (!block)
            return false;
        touch(job, block);
        if (!give_back(job, block))
            return false;
    }
    return true;
}

static size_t random_below(worker *self, size_t bound) {
    self->random = self->random * UINT64_C(6364136223846793005) + 1;
    return (size_t)((self->random >> 32) * bound >> 32);
}

static bool replace_block(worker *self, size_t index) {
    const loop *job = self->loop;
    bool freed = give_back(job, self->blocks[index]);
    self->blocks[index] = obtain(job, job->size + random_below(self, job->size));
    return freed && self->blocks[index];
}

static bool run_pairs(worker *self, size_t count) {
    if (!self->blocks)
        return repeat_one_block(self->loop, count);
    for (size_t done = 0; done < count; done++)
        if (!replace_block(self, random_below(self, self->filled)))
            return false;
    return true;
}

/* Sets up the thread's caches, and lets holes form between the live blocks. */
static bool warm_up(worker *self) {
    size_t count = self->loop->live_blocks;
    self->blocks = count ? calloc(count, sizeof(void *)) : NULL;
    if (!self->blocks)
        return !count && run_pairs(self, 1);
    for (; self->filled < count; self->filled++)
        if (!replace_block(self, self->filled))
            return false;
    return run_pairs(self, 2 * count);
}

/* The scheduler may leave two new threads on one core for longer than they are timed. */
static void take_own_core(int index) {
    cpu_set_t allowed, own;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    CPU_ZERO(&own);
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && seen++ == index % CPU_COUNT(&allowed))
            CPU_SET(core, &own);
    sched_setaffinity(0, sizeof own, &own);
}

static void *work(void *argument) {
    worker copy = *(worker *)argument, *self = &copy; /* off its neighbour's cache line */
    loop *job = self->loop;
    take_own_core(self->index);
    bool succeeded = warm_up(self);
    atomic_fetch_sub(&job->unready_threads, 1);
    while (atomic_load(&job->unready_threads) > 0)
        sched_yield();

    /* Batches grow, so that reading the clock costs next to nothing. */
    size_t pairs = 0;
    double started = now();
    double seconds = 0;
    do {
        size_t batch = pairs / 8 + 1;
        succeeded = succeeded && run_pairs(self, batch);
        pairs += batch;
        seconds = now() - started;
    } while (succeeded && seconds < job->least_seconds);
    ((worker *)argument)->seconds_per_pair = succeeded ? seconds / (double)pairs : -1;
    for (size_t index = 0; self->blocks && index < self->filled; index++)
        give_back(job, self->blocks[index]);
    free(self->blocks);
    return NULL;
}

/* The seconds that one allocation and its free take on the slowest thread, or -1. With
 * `live_blocks`, each pair replaces a random one of so many, which have `size` to twice that. */
double inferpool_bench_time_pairs(bool pooled, size_t size, bool touched, int threads,
                                  size_t live_blocks, double least_seconds) {
    loop job = {
        .size = size,
        .live_blocks = live_blocks,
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
    pthread_t handles[MOST_THREADS];
    int started = 0;
    for (; started < threads; started++) {
        workers[started] = (worker){.loop = &job, .index = started, .random = (uint64_t)started};
        if (pthread_create(&handles[started], NULL, work, &workers[started]) != 0)
            break;
    }
    atomic_fetch_sub(&job.unready_threads, threads - started);

    bool succeeded = started == threads;
    double slowest = 0;
    for (int index = 0; index < started; index++) {
        pthread_join(handles[index], NULL);
        double seconds = workers[index].seconds_per_pair;
        succeeded = succeeded && seconds >= 0;
        slowest = seconds > slowest ? seconds : slowest;
    }
    return succeeded ? slowest : -1;
}
