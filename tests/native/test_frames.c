/* Resident memory follows live bytes, by the kernel's count as well as the pool's. */
#include "harness.h"

static void a_cached_frame_serves_a_block_that_does_not_fit_its_hole(const char *move_pages) {
    inferpool_pool *pool = POOL("move_pages", move_pages);
    bool moves = system_facts().page_moves && strcmp(move_pages, "auto") == 0;
    char *freed = allocate_touched(pool, 16 * MIB), *fence = allocate_touched(pool, 2 * MIB);
    inferpool_free(pool, freed);
    char *larger = allocate(pool, 20 * MIB);
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.peak_resident_bytes == 22 * MIB && bytes_in_memory(freed, 16 * MIB) == 0);
    EXPECT((moves ? stats.moved_bytes : stats.released_bytes) == 16 * MIB);
    EXPECT(bytes_in_memory(larger, 20 * MIB) == (moves ? 16 * MIB : 0));
    EXPECT(is_filled_with(fence, 2 * MIB, 0x5a));
    inferpool_free(pool, larger);
    inferpool_free(pool, fence);
    finish(pool);
}

static void frames_move_or_are_released(void) {
    a_cached_frame_serves_a_block_that_does_not_fit_its_hole("auto");
    a_cached_frame_serves_a_block_that_does_not_fit_its_hole("off");
}

static void outgrow_a_fenced_hole(inferpool_pool *pool, size_t hole, size_t larger) {
    char *first = allocate(pool, hole), *fence = allocate(pool, 2 * MIB);
    inferpool_free(pool, first);
    inferpool_free(pool, allocate(pool, larger));
    inferpool_free(pool, fence);
}

static void a_repeating_workload_holds_no_more_than_its_blocks(void) {
    inferpool_pool *pool = PLAIN_POOL();
    for (int round = 0; round < 500; round++)
        outgrow_a_fenced_hole(pool, 6 * MIB, 8 * MIB);
    EXPECT(stats_of(pool).peak_resident_bytes == stats_of(pool).peak_live_bytes);
    finish(pool);
}

static void sizes_that_alternate_are_packed(void) {
    enum { COUNT = 32 };
    inferpool_pool *pool = PLAIN_POOL();
    char *blocks[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = allocate(pool, i % 2 ? 4 * MIB : 2304 * KIB);
    EXPECT(stats_of(pool).cached_bytes < system_facts().frame_bytes);
    for (size_t i = 0; i < COUNT; i++)
        EXPECT_OK(inferpool_free(pool, blocks[i]));
    finish(pool);
}

static void untouched_blocks_stay_out_of_memory(void) {
    inferpool_pool *pool = PLAIN_POOL();
    void *plain = allocate(pool, 64 * MIB), *zeroed, *modest;
    EXPECT(bytes_in_memory(plain, 64 * MIB) == 0);
    EXPECT_OK(inferpool_allocate_zeroed(pool, 3 * MIB, 0, 0, &modest));
    EXPECT(bytes_in_memory(modest, 3 * MIB) == 0);
    inferpool_free(pool, memset(plain, 1, 64 * MIB));
    EXPECT_OK(inferpool_allocate_zeroed(pool, 64 * MIB, 0, 0, &zeroed));
    EXPECT(zeroed == plain && bytes_in_memory(zeroed, 64 * MIB) == 0);
    inferpool_free(pool, zeroed);
    inferpool_free(pool, modest);
    finish(pool);
}

static void a_block_grows_in_place_and_else_by_moving(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *offset = allocate(pool, 700 * KIB);
    void *start = allocate_touched(pool, 10 * MIB), *block = start;
    EXPECT_OK(inferpool_reallocate(pool, 32 * MIB, &block));
    EXPECT(block == start && is_filled_with(block, 10 * MIB, 0x5a));
    memset(block, 0x11, 32 * MIB);
    char *fence = allocate_touched(pool, MIB);
    EXPECT_OK(inferpool_reallocate(pool, 34 * MIB, &block));
    EXPECT(block != start && is_filled_with(block, 32 * MIB, 0x11));
    EXPECT(is_filled_with(fence, MIB, 0x5a));
    if (system_facts().page_moves)
        EXPECT(stats_of(pool).moved_bytes == 30 * MIB &&
               stats_of(pool).peak_resident_bytes <= 40 * MIB);
    inferpool_free(pool, block);
    inferpool_free(pool, fence);
    inferpool_free(pool, offset);
    finish(pool);
}

static void a_few_small_outputs_do_not_pin_whole_frames(void) {
    enum { FRAMES = 8 };
    inferpool_pool *pool = PLAIN_POOL();
    char *kept[FRAMES], *between[FRAMES];
    for (size_t i = 0; i < FRAMES; i++) {
        kept[i] = allocate_touched(pool, 64 * KIB);
        between[i] = allocate_touched(pool, 2 * MIB - 64 * KIB);
    }
    for (size_t i = 0; i < FRAMES; i++)
        inferpool_free(pool, between[i]);
    EXPECT(inferpool_trim(pool) == FRAMES * (2 * MIB - 64 * KIB));
    EXPECT(bytes_in_memory(kept[0], 2 * MIB * FRAMES) == 64 * KIB * FRAMES);
    for (size_t i = 0; i < FRAMES; i++) {
        EXPECT(is_filled_with(kept[i], 64 * KIB, 0x5a));
        inferpool_free(pool, kept[i]);
    }
    inferpool_trim(pool);
    EXPECT(stats_of(pool).resident_bytes == 0);
    finish(pool);
}

static void the_heaps_give_up_their_cache_for_each_other(void) {
    enum { COUNT = 2048 };
    inferpool_pool *pool = PLAIN_POOL();
    static char *small[COUNT];
    inferpool_free(pool, allocate(pool, 64 * MIB));
    for (size_t i = 0; i < COUNT; i++)
        small[i] = allocate(pool, 32 * KIB);
    EXPECT(stats_of(pool).peak_resident_bytes <= 74 * MIB);
    for (size_t i = 0; i < COUNT; i++)
        inferpool_free(pool, small[i]);
    inferpool_free(pool, allocate(pool, 64 * MIB));
    EXPECT(stats_of(pool).resident_bytes <= 74 * MIB);
    finish(pool);
}

static void mappings_stay_bounded_and_merge_again(void) {
    inferpool_pool *pool = PLAIN_POOL();
    Workload workload = {.pool = pool, .random = 9, .largest = 8 * MIB};
    for (int step = 0; step < 300; step++)
        workload_step(&workload);
    workload_free_all(&workload);
    inferpool_trim(pool);
    size_t at_rest = mapping_count();
    for (int step = 0; step < 10000; step++)
        workload_step(&workload);
    EXPECT(mapping_count() < at_rest + 300);
    workload_free_all(&workload);
    inferpool_trim(pool);
    EXPECT(mapping_count() < at_rest + 20);
    finish(pool);
}

int main(void) {
    RUN(frames_move_or_are_released);
    RUN(a_repeating_workload_holds_no_more_than_its_blocks);
    RUN(sizes_that_alternate_are_packed);
    RUN(untouched_blocks_stay_out_of_memory);
    RUN(a_block_grows_in_place_and_else_by_moving);
    RUN(a_few_small_outputs_do_not_pin_whole_frames);
    RUN(the_heaps_give_up_their_cache_for_each_other);
    RUN(mappings_stay_bounded_and_merge_again);
    return 0;
}
