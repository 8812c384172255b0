/* While the kernel moves or releases pages, other threads go on allocating and freeing. The linker
 * routes those calls through this file, where another thread is simulated just before and after
 * each. */
#include "harness.h"
#include "pool/cache.h"

#include <unistd.h>

OsOutcome __real_os_move(uintptr_t from, uintptr_t to, size_t size);
bool __real_os_release(uintptr_t start, size_t size);

static inferpool_pool *pool;
static void (*other_thread)(void);
static size_t visits;

static void visit(void) {
    void (*act)(void) = other_thread;
    if (!act)
        return;
    other_thread = NULL;
    visits++;
    act();
    other_thread = act;
}

OsOutcome __wrap_os_move(uintptr_t from, uintptr_t to, size_t size) {
    visit();
    OsOutcome outcome = __real_os_move(from, to, size);
    visit();
    return outcome;
}

bool __wrap_os_release(uintptr_t start, size_t size) {
    visit();
    bool released = __real_os_release(start, size);
    visit();
    return released;
}

static void *use_warm_memory(void *unused) {
    inferpool_free(pool, allocate_touched(pool, 2 * LARGE_MIN));
    inferpool_free(pool, allocate_touched(pool, 200));
    return unused;
}

/* It would wait for ever for a lock that the caller holds. */
static void wait_for_another_thread(void) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, use_warm_memory, NULL) == 0);
    EXPECT(pthread_join(thread, NULL) == 0);
}

static void a_thread_that_needs_no_new_frame_never_waits_for_a_move(void) {
    for (int limited = 0; limited < 2; limited++) {
        pool = POOL("limit", limited ? "1024GiB" : "none");
        char *beside_warm_hole = allocate_touched(pool, LARGE_MIN);
        /* Each shard gets its slab, and the size is past the need for a reset. */
        for (size_t i = 0; i <= FREES_WITH_RESET; i++)
            wait_for_another_thread();
        void *cached, *fence;
        EXPECT_OK(inferpool_allocate(pool, 2 * machine.frame, machine.frame, 0, &cached));
        EXPECT_OK(inferpool_allocate(pool, machine.frame, machine.frame, 0, &fence));
        inferpool_free(pool, cached);
        visits = 0;
        other_thread = wait_for_another_thread;
        char *moved_under = allocate(pool, 4 * machine.frame);
        other_thread = NULL;
        EXPECT(visits >= 4);
        inferpool_free(pool, moved_under);
        inferpool_free(pool, fence);
        inferpool_free(pool, beside_warm_hole);
        finish(pool);
    }
}

#define KEPT 24

static struct {
    uint64_t random;
    Stamped blocks[KEPT];
    size_t placed;
} others = {.random = 11};

static char *allocate_if_warm(size_t size) {
    NewBlock grant = {0};
    large_lock_blocks(&pool->large);
    large_allocate_warm(&pool->large, &(BlockSpec){.size = size}, true, &grant);
    large_unlock_blocks(&pool->large);
    return (char *)grant.start;
}

static void let_go(Stamped *kept) {
    EXPECT(!kept->block || is_filled_with(kept->block, kept->size, kept->stamp));
    EXPECT_OK(inferpool_free(pool, kept->block));
    *kept = (Stamped){0};
}

/* On the caller's own thread, so that every run is the same. */
static void replace_a_few_blocks(void) {
    EXPECT(pthread_mutex_trylock(&pool->large.frames.locks.blocks) == 0);
    pthread_mutex_unlock(&pool->large.frames.locks.blocks);
    for (int i = 0; i < 3; i++) {
        Stamped *kept = &others.blocks[next_random(&others.random) % KEPT];
        const Extent *found = large_find(&pool->large, (uintptr_t)kept->block);
        if (found && large_free_resets(&pool->large, found))
            continue;
        let_go(kept);
        size_t size = LARGE_MIN + next_random(&others.random) % (i ? 256 * KIB : 2 * MIB);
        char *block = next_random(&others.random) % 3 ? allocate_if_warm(size) : NULL;
        if (!block)
            continue;
        *kept = (Stamped){block, size, (char)(others.placed++ % 127 + 1)};
        memset(block, kept->stamp, size);
    }
}

static void no_block_loses_its_pages_to_a_move_or_a_release(void) {
    for (int moves = 0; moves < 2; moves++) {
        pool = POOL("move_pages", moves ? "auto" : "off");
        Workload workload = {.pool = pool, .random = 3, .largest = 24 * MIB};
        others.placed = 0;
        memset(pool->large.size_history.frees, FREES_WITH_RESET,
               sizeof pool->large.size_history.frees);
        for (size_t step = 1; step <= 1200; step++) {
            other_thread = replace_a_few_blocks;
            workload_step(&workload);
            for (size_t tick = 0; step % 100 == 0 && tick < 3 * (size_t)TICKS_PER_WINDOW; tick++)
                large_tick(&pool->large);
            if (step % 250 == 0)
                large_evict(&pool->large, SIZE_MAX);
            other_thread = NULL;
            workload_verify(&workload);
            let_go(&others.blocks[step % KEPT]);
        }
        EXPECT(others.placed > 200);
        for (size_t i = 0; i < KEPT; i++)
            let_go(&others.blocks[i]);
        workload_free_all(&workload);
        finish(pool);
    }
}

static void replace_a_small_block(void) {
    Stamped *kept = &others.blocks[next_random(&others.random) % KEPT];
    let_go(kept);
    /* Growth would evict the large heap's cache, under a lock that this very thread may hold. */
    pool->small_growth = 0;
    size_t size = 20 * KIB + next_random(&others.random) % (10 * KIB);
    char *block = allocate(pool, size);
    *kept = (Stamped){block, size, (char)(others.placed++ % 127 + 1)};
    memset(block, kept->stamp, size);
}

static void nor_does_a_small_one(void) {
    pool = PLAIN_POOL();
    visits = 0;
    for (int round = 0; round < 20; round++) {
        char *burst[100];
        for (size_t i = 0; i < 100; i++) {
            burst[i] = allocate_touched(pool, 20 * KIB + i * 100);
            if (i % 20 == 0)
                replace_a_small_block();
        }
        for (size_t i = 0; i < 100; i++)
            inferpool_free(pool, burst[i]);
        other_thread = replace_a_small_block;
        for (size_t tick = 0; tick <= TICKS_PER_WINDOW; tick++)
            pool_tick_small(pool);
        other_thread = NULL;
        EXPECT_OK(inferpool_check(pool));
    }
    EXPECT(visits > 100);
    for (size_t i = 0; i < KEPT; i++)
        let_go(&others.blocks[i]);
    finish(pool);
}

int main(void) {
    alarm(250);
    RUN(a_thread_that_needs_no_new_frame_never_waits_for_a_move);
    RUN(no_block_loses_its_pages_to_a_move_or_a_release);
    RUN(nor_does_a_small_one);
    return 0;
}
