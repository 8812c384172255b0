/* A block that waits to be reused is free to everyone who can tell. Reading the statistics ends
 * that wait, so each test does its reuse before it looks. */
#include "harness.h"
#include "pool/lookup.h"

#include <sched.h>
#include <unistd.h>

static const size_t sizes[] = {200, 3 * MIB};
#define FOR_EACH_SIZE() for (size_t at = 0, size = sizes[0]; at < 2; size = sizes[++at % 2])

/* The first blocks of a size need new pages or a reset, and so are not kept. */
static void warm_up(inferpool_pool *pool, size_t size) {
    for (size_t i = 0; i < FREES_WITH_RESET; i++)
        inferpool_free(pool, allocate(pool, size));
}

static char *make_idle(inferpool_pool *pool, size_t size) {
    warm_up(pool, size);
    char *block = allocate(pool, size);
    EXPECT_OK(inferpool_free(pool, block));
    size_t shard_index = own_shard();
    EXPECT(pool->large.free_lists[shard_index].count == 1 || checker_present ||
           pool->small.shards[shard_index].idle_counts[size_class_of(size)] == 1);
    return block;
}

typedef struct Call {
    inferpool_pool *pool;
    size_t size;
    void *block;
    inferpool_status status;
} Call;

static void *free_call(void *context) {
    Call *call = context;
    call->status = inferpool_free(call->pool, call->block);
    return NULL;
}

static void *allocate_call(void *context) {
    Call *call = context;
    call->status = inferpool_allocate(call->pool, call->size, 0, 0, &call->block);
    return NULL;
}

static Call on_another_thread(void *(*body)(void *), Call call) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, body, &call) == 0 && pthread_join(thread, NULL) == 0);
    return call;
}

static void the_block_freed_last_comes_back_first_and_without_the_shared_lock(void) {
    inferpool_pool *pool = PLAIN_POOL();
    warm_up(pool, MIB);
    char *low = allocate(pool, MIB), *high = allocate(pool, MIB);
    inferpool_private_lock_times times;
    inferpool_private_time_lock(pool, &times);
    inferpool_free(pool, low);
    inferpool_free(pool, high);
    EXPECT(allocate(pool, MIB) == high && allocate(pool, MIB) == low);
    inferpool_private_time_lock(pool, &times);
    EXPECT(times.holds == 0);
    char *third = allocate(pool, MIB);
    inferpool_private_time_lock(pool, &times);
    EXPECT(times.holds >= 2 && times.total_ns >= times.longest_ns && times.longest_ns > 0);
    inferpool_free(pool, low);
    inferpool_free(pool, high);
    inferpool_free(pool, third);
    finish(pool);
}

static void every_reuse_is_counted(void) {
    FOR_EACH_SIZE () {
        inferpool_pool *pool = PLAIN_POOL();
        for (int i = 0; i < 100; i++)
            inferpool_free(pool, allocate(pool, size));
        char *block = allocate(pool, size);
        inferpool_stats stats = stats_of(pool);
        EXPECT(stats.allocations == 101 && stats.frees == 100);
        EXPECT(stats.live_bytes == size && stats.peak_live_bytes == size);
        inferpool_free(pool, block);
        finish(pool);
    }
}

static void the_peak_has_reused_blocks_but_no_idle_ones(void) {
    FOR_EACH_SIZE () {
        for (size_t reused = 0; reused < 2; reused++) {
            inferpool_pool *pool = PLAIN_POOL();
            size_t other_size = sizes[1 - at];
            make_idle(pool, size);
            char *other = allocate(pool, other_size);
            if (reused)
                inferpool_free(pool, allocate(pool, size));
            inferpool_free(pool, other);
            EXPECT(stats_of(pool).peak_live_bytes == (reused ? size + other_size : 3 * MIB));
            finish(pool);
        }
    }
}

#define BATON (8 * MIB)

static struct {
    inferpool_pool *pool;
    atomic_size_t turn;
    atomic_bool over;
} relay;

static void *take_turns(void *runner) {
    for (size_t own = (uintptr_t)runner; !relay.over; sched_yield()) {
        if (relay.turn != own)
            continue;
        char *block = allocate(relay.pool, BATON);
        sched_yield();
        EXPECT_OK(inferpool_free(relay.pool, block));
        relay.turn = !own;
    }
    return NULL;
}

static void *churn_small_blocks(void *unused) {
    while (!relay.over)
        inferpool_free(relay.pool, allocate(relay.pool, 64));
    return unused;
}

/* The small blocks have a new peak added up while two shards' blocks go idle and live in turn. */
static void the_peak_never_counts_two_blocks_that_were_live_in_turn(void) {
    relay.pool = PLAIN_POOL();
    inferpool_free(relay.pool, allocate(relay.pool, 4 * BATON));
    pthread_t threads[3];
    for (uintptr_t i = 0; i < 3; i++) {
        void *(*body)(void *) = i < 2 ? take_turns : churn_small_blocks;
        EXPECT(pthread_create(&threads[i], NULL, body, (void *)i) == 0);
    }
    for (int round = 0; round < 100; round++) {
        inferpool_reset_peak(relay.pool);
        usleep(10000);
        EXPECT(stats_of(relay.pool).peak_live_bytes <= BATON + 64);
    }
    relay.over = true;
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    finish(relay.pool);
}

static void an_idle_block_cannot_be_freed_resized_or_measured(void) {
    FOR_EACH_SIZE () {
        inferpool_pool *pool = PLAIN_POOL();
        EXPECT(inferpool_free(pool, make_idle(pool, size)) == INFERPOOL_ERROR_ARGUMENT);
        EXPECT(strstr(inferpool_last_error(), "already free"));
        EXPECT(inferpool_free(pool, make_idle(pool, size) + 64) == INFERPOOL_ERROR_ARGUMENT);
        EXPECT(strstr(inferpool_last_error(), "already free"));
        Call call = {.pool = pool, .block = make_idle(pool, size)};
        EXPECT(on_another_thread(free_call, call).status == INFERPOOL_ERROR_ARGUMENT);
        void *block = make_idle(pool, size);
        EXPECT(inferpool_reallocate(pool, size + 1, &block) == INFERPOOL_ERROR_ARGUMENT);
        EXPECT(inferpool_usable_size(pool, make_idle(pool, size)) == 0);
        finish(pool);
    }
}

static void a_block_that_another_thread_freed_cannot_be_put_back(void) {
    FOR_EACH_SIZE () {
        inferpool_pool *pool = PLAIN_POOL();
        make_idle(pool, size);
        Call call = {.pool = pool, .block = allocate(pool, size)};
        EXPECT_OK(on_another_thread(free_call, call).status);
        EXPECT(inferpool_free(pool, call.block) == INFERPOOL_ERROR_ARGUMENT);
        finish(pool);
    }
}

static void a_reused_block_has_the_tag_alignment_and_guard_that_are_asked_for(void) {
    inferpool_tag tag;
    EXPECT_OK(inferpool_tag_named("reuse", &tag));
    FOR_EACH_SIZE () {
        inferpool_pool *pool = PLAIN_POOL();
        char *offset = allocate(pool, size);
        void *block;
        uint64_t live[MAX_TAGS];
        make_idle(pool, size);
        EXPECT_OK(inferpool_allocate(pool, size, 0, tag, &block));
        inferpool_get_stats(pool, &(inferpool_stats){.struct_size = 16}, live, MAX_TAGS);
        EXPECT(live[tag] == size);
        inferpool_free(pool, block);

        make_idle(pool, size);
        EXPECT_OK(inferpool_allocate(pool, size, 2 * MIB, 0, &block));
        EXPECT((uintptr_t)block % (2 * MIB) == 0);
        inferpool_free(pool, block);

        make_idle(pool, size);
        EXPECT_OK(CONFIGURE(pool, "debug", "on"));
        block = allocate(pool, size);
        BlockInfo info;
        EXPECT(pool_describe(pool, (uintptr_t)block, &info) && info.guarded);
        inferpool_free(pool, block);
        inferpool_free(pool, offset);
        finish(pool);
    }
}

static void an_idle_block_costs_no_memory_to_any_thread(void) {
    inferpool_pool *pool = PLAIN_POOL();
    make_idle(pool, 8 * MIB);
    inferpool_free(pool, allocate(pool, 6 * MIB));
    Call call = on_another_thread(allocate_call, (Call){.pool = pool, .size = 8 * MIB});
    EXPECT(call.status == INFERPOOL_OK && stats_of(pool).peak_resident_bytes == 8 * MIB);
    inferpool_free(pool, call.block);
    finish(pool);
}

static void idle_blocks_are_released_with_nobody_looking(void) {
    FOR_EACH_SIZE () {
        inferpool_pool *pool = POOL("release_after", "40ms");
        warm_up(pool, size);
        inferpool_free(pool, allocate(pool, size));
        for (int polls = 0; polls < 10000 && pool->budget.charged; polls++)
            usleep(2000);
        EXPECT(pool->budget.charged == 0);
        finish(pool);
    }
}

#define CHURNED 100

static void random_sizes_get_exact_fits_and_exact_statistics(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *blocks[CHURNED] = {0};
    size_t asked[CHURNED] = {0}, live = 0, peak = 0, steps = 20000;
    uint64_t random = 1;
    for (size_t step = 0; step < steps; step++) {
        size_t i = next_random(&random) % CHURNED;
        EXPECT_OK(inferpool_free(pool, blocks[i]));
        live -= asked[i];
        asked[i] = 256 * KIB + next_random(&random) % (256 * KIB);
        blocks[i] = allocate(pool, asked[i]);
        live += asked[i];
        peak = larger(peak, live);
    }
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.live_bytes == live && stats.peak_live_bytes == peak && stats.allocations == steps);
    for (size_t i = 0; i < CHURNED; i++) {
        EXPECT(inferpool_usable_size(pool, blocks[i]) == round_up(asked[i], machine.page));
        inferpool_free(pool, blocks[i]);
    }
    finish(pool);
}

static void idle_blocks_do_not_pile_up_as_sizes_change(void) {
    inferpool_pool *pool = PLAIN_POOL();
    for (size_t size = MIB; size <= 4 * MIB; size *= 2)
        warm_up(pool, size);
    for (size_t size = MIB; size < 7 * MIB; size += 32 * KIB)
        inferpool_free(pool, allocate(pool, size));
    EXPECT(stats_of(pool).peak_resident_bytes <= 8 * MIB);
    finish(pool);
}

/* The hole that fits best is in a frame that is charged by the page, and so looks warm. */
static void another_shards_idle_block_causes_no_refusal(void) {
    inferpool_pool *pool = POOL("limit", "64MiB");
    warm_up(pool, 8000 * KIB);
    char *kept = allocate(pool, 64 * KIB), *hole = allocate(pool, 1536 * KIB);
    char *fence = allocate(pool, 448 * KIB), *idle[8];
    inferpool_free(pool, hole);
    inferpool_trim(pool);
    for (size_t i = 0; i < 8; i++)
        idle[i] = allocate(pool, 8000 * KIB);
    for (size_t i = 0; i < 8; i++)
        inferpool_free(pool, idle[i]);
    Call call = on_another_thread(allocate_call, (Call){.pool = pool, .size = 1536 * KIB});
    EXPECT_OK(call.status);
    inferpool_free(pool, call.block);
    inferpool_free(pool, fence);
    inferpool_free(pool, kept);
    finish(pool);
}

static void allocate_a_large_block(void *pool) {
    alarm(20);
    inferpool_free(pool, allocate(pool, MIB));
}

static void a_free_list_that_was_locked_at_a_fork_is_open_in_the_child(void) {
    inferpool_pool *pool = PLAIN_POOL();
    warm_up(pool, MIB);
    BriefLock *lock = &pool->large.free_lists[own_shard()].lock;
    lock->held = 1;
    EXPECT(run_in_child(allocate_a_large_block, pool) == 0);
    lock->held = 0;
    finish(pool);
}

int main(void) {
    RUN(the_block_freed_last_comes_back_first_and_without_the_shared_lock);
    RUN(every_reuse_is_counted);
    RUN(the_peak_has_reused_blocks_but_no_idle_ones);
    RUN(the_peak_never_counts_two_blocks_that_were_live_in_turn);
    RUN(an_idle_block_cannot_be_freed_resized_or_measured);
    RUN(a_block_that_another_thread_freed_cannot_be_put_back);
    RUN(a_reused_block_has_the_tag_alignment_and_guard_that_are_asked_for);
    RUN(an_idle_block_costs_no_memory_to_any_thread);
    RUN(idle_blocks_are_released_with_nobody_looking);
    RUN(random_sizes_get_exact_fits_and_exact_statistics);
    RUN(idle_blocks_do_not_pile_up_as_sizes_change);
    RUN(another_shards_idle_block_causes_no_refusal);
    RUN(a_free_list_that_was_locked_at_a_fork_is_open_in_the_child);
    return 0;
}
