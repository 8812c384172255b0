/* The limit, pre-allocation, the cache cap and release by time. */
#include "admission/admission.h"
#include "harness.h"

#include <pthread.h>
#include <unistd.h>

static void the_limit_can_be_used_to_the_last_page(void) {
    inferpool_pool *pool = POOL("limit", "5MiB");
    inferpool_free(pool, allocate(pool, 100));
    inferpool_free(pool, allocate(pool, 3 * MIB));
    char *first = allocate(pool, 4 * MIB + 512 * KIB), *second = allocate(pool, 512 * KIB);
    EXPECT(is_refused(pool, 1) && is_refused(pool, MIB) && is_refused(pool, SIZE_MAX));
    EXPECT(is_refused(pool, 2 * MIB));
    EXPECT(strcmp(inferpool_last_error(),
                  "inferpool: refused 2.0 MiB (2097152 bytes) for other "
                  "with 5.0 MiB live: INFERPOOL_LIMIT is 5.0 MiB" SPILL_HINT) == 0);
    EXPECT(stats_of(pool).refusals == 4 && stats_of(pool).peak_resident_bytes == 5 * MIB);
    inferpool_free(pool, second);
    inferpool_free(pool, allocate(pool, 100));
    inferpool_free(pool, first);
    finish(pool);
}

static void the_cache_is_dropped_before_a_refusal(void) {
    inferpool_pool *pool = POOL("limit", "16MiB");
    inferpool_free(pool, allocate(pool, 10 * MIB));
    EXPECT(is_refused(pool, 17 * MIB) && stats_of(pool).resident_bytes == 0);
    finish(pool);
}

static void growth_is_charged_only_for_what_it_adds(void) {
    inferpool_pool *pool = POOL("limit", "32MiB");
    void *block = allocate_touched(pool, 20 * MIB), *before = block;
    char *fence = allocate(pool, 2 * MIB);
    EXPECT(inferpool_reallocate(pool, 31 * MIB, &block) == INFERPOOL_ERROR_LIMIT);
    EXPECT(block == before);
    EXPECT((inferpool_reallocate(pool, 30 * MIB, &block) == INFERPOOL_OK) ==
           system_facts().page_moves);
    EXPECT(is_filled_with(block, 20 * MIB, 0x5a));
    inferpool_free(pool, block);
    inferpool_free(pool, fence);
    finish(pool);
}

static void a_block_can_shrink_at_the_limit(void) {
    inferpool_pool *pool = PLAIN_POOL();
    void *blocks[] = {allocate_touched(pool, 8 * MIB), allocate_touched(pool, 30 * KIB)};
    EXPECT_OK(CONFIGURE(pool, "limit", "1"));
    for (size_t i = 0; i < 2; i++) {
        EXPECT_OK(inferpool_reallocate(pool, 1000, &blocks[i]));
        EXPECT(is_filled_with(blocks[i], 1000, 0x5a));
    }
    EXPECT(stats_of(pool).live_bytes == 2000 && stats_of(pool).refusals == 0);
    inferpool_free(pool, blocks[0]);
    inferpool_free(pool, blocks[1]);
    finish(pool);
}

static void unused_preallocation_does_not_count_against_the_cap(void) {
    inferpool_pool *pool = POOL("prealloc", "16MiB", "max_cached", "1MiB");
    inferpool_free(pool, allocate(pool, 4 * KIB));
    EXPECT(stats_of(pool).released_bytes == 0);
    finish(pool);
}

static void *allocate_while_cancelled(void *pool) {
    pthread_cancel(pthread_self());
    inferpool_free(pool, allocate(pool, 8 * MIB));
    stats_of(pool);
    pthread_testcancel();
    return NULL;
}

static void a_cancelled_thread_leaves_no_lock_held(void) {
    inferpool_pool *pool = POOL("limit", "auto");
    pthread_t thread;
    void *result;
    EXPECT(pthread_create(&thread, NULL, allocate_while_cancelled, pool) == 0);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    finish(pool);
}

static void a_lowered_limit_holds_at_once(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *large = allocate(pool, 4 * MIB), *small = allocate(pool, 64);
    inferpool_free(pool, allocate(pool, 8 * MIB));
    EXPECT_OK(CONFIGURE(pool, "limit", "1MiB"));
    EXPECT(stats_of(pool).cached_bytes < 64 * KIB && is_refused(pool, 64));
    inferpool_free(pool, large);
    inferpool_free(pool, allocate(pool, 64));
    inferpool_free(pool, small);
    finish(pool);
}

static void preallocated_memory_is_resident_and_stays(void) {
    inferpool_pool *pool = POOL("prealloc", "32MiB", "max_cached", "0");
    char *block = allocate(pool, 32 * MIB);
    EXPECT(bytes_in_memory(block, 32 * MIB) == 32 * MIB);
    inferpool_free(pool, allocate(pool, 8 * MIB));
    inferpool_free(pool, memset(block, 1, 32 * MIB));
    void *zeroed;
    EXPECT_OK(inferpool_allocate_zeroed(pool, 32 * MIB, 0, 0, &zeroed));
    EXPECT(bytes_in_memory(zeroed, 32 * MIB) == 32 * MIB && is_filled_with(zeroed, 32 * MIB, 0));
    inferpool_free(pool, zeroed);
    EXPECT(inferpool_trim(pool) == 0 && stats_of(pool).resident_bytes == 32 * MIB);
    finish(pool);
}

static void preallocating_where_a_block_was_is_no_use_after_free(void) {
    inferpool_pool *pool = POOL("max_cached", "0");
    inferpool_free(pool, allocate(pool, 8 * MIB));
    EXPECT_OK(CONFIGURE(pool, "prealloc", "8MiB"));
    EXPECT(stats_of(pool).resident_bytes == 8 * MIB);
    finish(pool);
}

static void preallocation_gives_way_only_to_a_block_that_then_fits(void) {
    inferpool_pool *pool = POOL("prealloc", "16MiB", "limit", "16MiB");
    EXPECT(is_refused(pool, 17 * MIB) && stats_of(pool).resident_bytes == 16 * MIB);
    inferpool_free(pool, allocate(pool, 100));
    finish(pool);
}

static void the_cache_stays_under_its_cap(void) {
    inferpool_pool *pool = POOL("max_cached", "5MiB");
    Workload workload = {.pool = pool, .random = 3, .largest = 8 * MIB};
    uint64_t most = 0;
    for (int step = 0; step < 2000; step++) {
        workload_step(&workload);
        uint64_t cached = stats_of(pool).cached_bytes;
        most = cached > most ? cached : most;
    }
    /* What is left of the pages that hold small blocks cannot be released. */
    EXPECT(most > 4 * MIB && most <= 5 * MIB + 2 * system_facts().page_bytes * WORKLOAD_SLOTS);
    workload_free_all(&workload);
    finish(pool);
}

static void a_window_of_zero_releases_at_once(void) {
    inferpool_pool *pool = POOL("release_after", "0");
    for (size_t size = 100; size < 100 * MIB; size *= 31) {
        inferpool_free(pool, allocate_touched(pool, size));
        EXPECT(stats_of(pool).resident_bytes == 0);
    }
    finish(pool);
}

static void an_idle_pool_gives_everything_unused_back(void) {
    inferpool_pool *pool = POOL("release_after", "40ms");
    for (int round = 0; round < 3; round++) {
        char *kept = allocate_touched(pool, 128 * KIB), *freed = allocate_touched(pool, 31 * MIB);
        inferpool_free(pool, allocate_touched(pool, 5000));
        inferpool_free(pool, freed);
        EXPECT(resident_falls_to(pool, 128 * KIB) && bytes_in_memory(freed, 31 * MIB) == 0);
        EXPECT(is_filled_with(kept, 128 * KIB, 0x5a));
        inferpool_free(pool, kept);
    }
    finish(pool);
}

static void light_traffic_does_not_keep_an_outlier(void) {
    inferpool_pool *pool = POOL("release_after", "200ms");
    inferpool_free(pool, allocate(pool, 64 * MIB));
    for (int polls = 0; polls < 10000 && stats_of(pool).resident_bytes > 4 * MIB; polls++) {
        char *block = allocate(pool, 4 * MIB);
        usleep(2000);
        inferpool_free(pool, block);
    }
    EXPECT(stats_of(pool).resident_bytes == 4 * MIB && stats_of(pool).released_bytes >= 60 * MIB);
    finish(pool);
}

static void nothing_goes_within_the_window_and_a_new_window_applies(void) {
    inferpool_pool *pool = POOL("release_after", "1h");
    inferpool_free(pool, allocate(pool, 8 * MIB));
    usleep(100000);
    EXPECT(stats_of(pool).resident_bytes == 8 * MIB);
    EXPECT_OK(CONFIGURE(pool, "release_after", "20ms"));
    EXPECT(resident_falls_to(pool, 0));
    finish(pool);
}

int main(void) {
    RUN(the_limit_can_be_used_to_the_last_page);
    RUN(the_cache_is_dropped_before_a_refusal);
    RUN(growth_is_charged_only_for_what_it_adds);
    RUN(a_block_can_shrink_at_the_limit);
    RUN(unused_preallocation_does_not_count_against_the_cap);
    RUN(a_cancelled_thread_leaves_no_lock_held);
    RUN(a_lowered_limit_holds_at_once);
    RUN(preallocated_memory_is_resident_and_stays);
    RUN(preallocating_where_a_block_was_is_no_use_after_free);
    RUN(preallocation_gives_way_only_to_a_block_that_then_fits);
    RUN(the_cache_stays_under_its_cap);
    RUN(a_window_of_zero_releases_at_once);
    RUN(an_idle_pool_gives_everything_unused_back);
    RUN(light_traffic_does_not_keep_an_outlier);
    RUN(nothing_goes_within_the_window_and_a_new_window_applies);
    return 0;
}
