/* Allocations that are served past the limit, and a limit just above the need. */
#include "harness.h"

#include <sys/resource.h>

static void *overdraw(inferpool_pool *pool, size_t size) {
    void *block = NULL;
    EXPECT_OK(inferpool_allocate_with(pool, size, 0, 0, INFERPOOL_OVERDRAW, &block, NULL));
    EXPECT(inferpool_owns(pool, block));
    return memset(block, 0x5a, size);
}

static void an_overdraft_is_counted_apart_and_ends_with_its_block(void) {
    inferpool_pool *pool = POOL("limit", "8MiB");
    char *within = allocate_touched(pool, 2 * MIB);
    inferpool_free(pool, allocate_touched(pool, 4 * MIB));
    void *beyond = overdraw(pool, 20 * MIB);
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.resident_bytes == 8 * MIB && stats.peak_resident_bytes == 8 * MIB);
    EXPECT(stats.overdrawn_bytes == 14 * MIB && stats.live_bytes == 22 * MIB);
    EXPECT(stats.cached_bytes == 0 && stats.refusals == 0);
    EXPECT_OK(inferpool_check(pool));
    inferpool_free(pool, beyond);
    EXPECT(stats_of(pool).overdrawn_bytes == 0 && bytes_in_memory(beyond, 20 * MIB) <= 6 * MIB);
    inferpool_free(pool, allocate(pool, 6 * MIB));
    EXPECT(is_refused(pool, 7 * MIB) && stats_of(pool).peak_resident_bytes == 8 * MIB);
    inferpool_free(pool, within);
    finish(pool);
}

static void in_overdraft_even_a_block_that_is_at_hand_is_refused(void) {
    const size_t sizes[] = {100, MIB};
    for (size_t i = 0; i < 2; i++) {
        inferpool_pool *pool = POOL("limit", "8MiB");
        char *neighbour = allocate(pool, sizes[i]);
        for (int round = 0; round < 100; round++)
            inferpool_free(pool, allocate(pool, sizes[i]));
        void *beyond = overdraw(pool, 9 * MIB);
        EXPECT(is_refused(pool, sizes[i]));
        inferpool_free(pool, overdraw(pool, sizes[i]));
        EXPECT(is_refused(pool, sizes[i]));
        inferpool_free(pool, beyond);
        inferpool_free(pool, allocate(pool, sizes[i]));
        inferpool_free(pool, neighbour);
        finish(pool);
    }
}

static void a_block_may_grow_into_overdraft_and_shrink_out_of_it(void) {
    inferpool_pool *pool = POOL("limit", "8MiB");
    void *block = allocate_touched(pool, 6 * MIB);
    EXPECT(inferpool_reallocate(pool, 12 * MIB, &block) == INFERPOOL_ERROR_LIMIT);
    EXPECT_OK(inferpool_reallocate_with(pool, 12 * MIB, INFERPOOL_OVERDRAW, &block));
    EXPECT(stats_of(pool).overdrawn_bytes == 4 * MIB && is_filled_with(block, 6 * MIB, 0x5a));
    EXPECT_OK(inferpool_reallocate(pool, 4 * MIB, &block));
    EXPECT(stats_of(pool).overdrawn_bytes == 0);
    inferpool_free(pool, block);
    finish(pool);
}

static void a_higher_limit_covers_an_overdraft(void) {
    inferpool_pool *pool = POOL("limit", "8MiB");
    void *beyond = overdraw(pool, 20 * MIB);
    EXPECT_OK(CONFIGURE(pool, "limit", "16MiB"));
    EXPECT(stats_of(pool).overdrawn_bytes == 4 * MIB);
    EXPECT_OK(CONFIGURE(pool, "limit", "none"));
    EXPECT(stats_of(pool).overdrawn_bytes == 0 && stats_of(pool).resident_bytes == 20 * MIB);
    inferpool_free(pool, beyond);
    finish(pool);
}

static void options_are_checked(void) {
    inferpool_pool *pool = POOL("limit", "8MiB");
    void *block = allocate(pool, 100);
    EXPECT(inferpool_allocate_with(pool, 1, 0, 0, 64, &block, NULL) == INFERPOOL_ERROR_ARGUMENT);
    EXPECT(inferpool_reallocate_with(pool, 1, INFERPOOL_ZEROED, &block) ==
           INFERPOOL_ERROR_ARGUMENT);
    EXPECT(inferpool_allocate_with(pool, SIZE_MAX, 0, 0, INFERPOOL_OVERDRAW, &block, NULL) ==
           INFERPOOL_ERROR_NO_MEMORY);
    inferpool_free(pool, block);
    finish(pool);
}

static void random_overdrafts_never_count_as_resident(void) {
    inferpool_pool *pool = POOL("limit", "16MiB");
    Workload workload = {.pool = pool, .random = 11, .largest = 4 * MIB, .may_fail = true};
    void *beyond = NULL;
    for (int step = 0; step < 1500; step++) {
        workload_step(&workload);
        if (step % 20 == 0) {
            inferpool_free(pool, beyond);
            beyond = overdraw(pool, next_random(&workload.random) % (12 * MIB));
            workload_verify(&workload);
        }
        inferpool_stats stats = stats_of(pool);
        EXPECT(stats.peak_resident_bytes <= 16 * MIB);
        EXPECT(stats.resident_bytes + stats.overdrawn_bytes ==
               stats.capacity_bytes + stats.cached_bytes);
    }
    EXPECT(workload.failures > 0);
    inferpool_free(pool, beyond);
    workload_free_all(&workload);
    finish(pool);
}

static long faults_so_far(void) {
    struct rusage usage;
    EXPECT(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static void serve(inferpool_pool *pool, size_t scale, int requests) {
    for (int request = 0; request < requests; request++) {
        uint64_t random = (uint64_t)request % 3;
        Stamped live[6] = {0};
        for (size_t step = 0; step < 30 + 6; step++) {
            Stamped *slot = &live[step < 30 ? next_random(&random) % 6 : step - 30];
            EXPECT(!slot->block || stamp_holds(slot, slot->size));
            inferpool_free(pool, slot->block);
            size_t size = step < 30 ? scale * (64 + next_random(&random) % 3000) * KIB : 0;
            *slot = (Stamped){size ? allocate_touched(pool, size) : NULL, size, (char)(step + 1)};
            stamp(slot);
        }
    }
}

static void a_limit_just_above_the_need_moves_pages_instead_of_faulting(void) {
#ifdef __SANITIZE_ADDRESS__
    bool counts_faults = false; /* its shadow memory faults too */
#else
    bool counts_faults = system_facts().huge_pages;
#endif
    for (size_t scale = 1; scale <= 10 && system_facts().page_moves; scale *= 10) {
        inferpool_pool *pool = PLAIN_POOL();
        serve(pool, scale, 3);
        size_t need = stats_of(pool).peak_live_bytes + 6 * system_facts().page_bytes;
        EXPECT(stats_of(pool).peak_resident_bytes > need + MIB);
        finish(pool);

        char limit[32];
        (void)snprintf(limit, sizeof limit, "%zu", need);
        pool = POOL("limit", limit);
        size_t mappings = mapping_count();
        serve(pool, scale, 3);
        long faults = faults_so_far();
        serve(pool, scale, 12);
        /* Releasing and faulting would take thousands a request. */
        EXPECT(faults_so_far() - faults < 12L * 300 || !counts_faults);
        EXPECT(mapping_count() < mappings + need / (16 * KIB));
        inferpool_trim(pool);
        EXPECT(mapping_count() < mappings + 20);
        finish(pool);
    }
}

static void a_block_that_is_made_of_pieces_grows_with_no_second_copy(void) {
    enum { COUNT = 64 };
    inferpool_pool *pool = POOL("limit", "17MiB");
    char *blocks[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = allocate_touched(pool, 256 * KIB);
    for (size_t i = 0; i < COUNT; i += 2)
        inferpool_free(pool, blocks[i]);
    void *pieced = allocate_touched(pool, 8 * MIB), *fence = allocate(pool, 512 * KIB);
    for (size_t i = 1; i < COUNT; i += 2)
        inferpool_free(pool, blocks[i]);
    EXPECT((inferpool_reallocate(pool, 12 * MIB, &pieced) == INFERPOOL_OK) ==
           system_facts().page_moves);
    EXPECT(is_filled_with(pieced, 8 * MIB, 0x5a));
    EXPECT_OK(inferpool_check(pool));
    inferpool_free(pool, pieced);
    inferpool_free(pool, fence);
    finish(pool);
}

int main(void) {
    RUN(an_overdraft_is_counted_apart_and_ends_with_its_block);
    RUN(in_overdraft_even_a_block_that_is_at_hand_is_refused);
    RUN(a_block_may_grow_into_overdraft_and_shrink_out_of_it);
    RUN(a_higher_limit_covers_an_overdraft);
    RUN(options_are_checked);
    RUN(random_overdrafts_never_count_as_resident);
    RUN(a_limit_just_above_the_need_moves_pages_instead_of_faulting);
    RUN(a_block_that_is_made_of_pieces_grows_with_no_second_copy);
    return 0;
}
