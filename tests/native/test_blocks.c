/* The public calls, one promise at a time. */
#include "harness.h"
#include "pool/pool.h"

static void blocks_report_their_capacity_and_owner(void) {
    inferpool_pool *pool = PLAIN_POOL(), *other = PLAIN_POOL();
    const size_t sizes[] = {0, 1, 65, 5000, 64 * KIB - 1, 64 * KIB, 3 * MIB + 1};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        void *block;
        size_t capacity;
        EXPECT_OK(inferpool_allocate_at_least(pool, sizes[i], 0, 0, &block, &capacity));
        EXPECT(capacity >= sizes[i] && capacity == inferpool_usable_size(pool, block));
        memset(block, 1, capacity);
        inferpool_stats stats = stats_of(pool);
        EXPECT(stats.live_bytes == sizes[i] && stats.capacity_bytes == capacity);
        EXPECT(stats.peak_live_bytes == sizes[i]);
        EXPECT(inferpool_owns(pool, (char *)block + capacity - 1));
        EXPECT(!inferpool_owns(other, block) && !inferpool_owns(pool, &capacity));
        EXPECT_OK(inferpool_free(pool, block));
        EXPECT(inferpool_usable_size(pool, block) == 0);
    }
    finish(pool);
    finish(other);
}

static void impossible_sizes_are_refused_and_change_nothing(void) {
    inferpool_pool *pool = PLAIN_POOL();
    void *block = NULL, *kept = allocate_touched(pool, MIB), *resized = kept;
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 63, SIZE_MAX - 4096, SIZE_MAX / 2 + 1, GIB << 20};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        EXPECT(inferpool_allocate(pool, sizes[i], MIB, 0, &block) == INFERPOOL_ERROR_NO_MEMORY);
        EXPECT(inferpool_reallocate(pool, sizes[i], &resized) == INFERPOOL_ERROR_NO_MEMORY);
    }
    const size_t alignments[] = {3, 96, SIZE_MAX, 2 * GIB, SIZE_MAX / 2 + 1};
    for (size_t i = 0; i < sizeof alignments / sizeof *alignments; i++)
        EXPECT(inferpool_allocate(pool, 1, alignments[i], 0, &block) == INFERPOOL_ERROR_ARGUMENT);
    EXPECT(inferpool_allocate(pool, 1, 0, 31, &block) == INFERPOOL_ERROR_ARGUMENT);
    EXPECT(!block && resized == kept && is_filled_with(kept, MIB, 0x5a));
    inferpool_free(pool, kept);
    finish(pool);
}

static void expect_misuse(inferpool_pool *pool, void *pointer, const char *words) {
    EXPECT(inferpool_free(pool, pointer) == INFERPOOL_ERROR_ARGUMENT);
    EXPECT(strstr(inferpool_last_error(), words));
    EXPECT(inferpool_reallocate(pool, 10, &pointer) == INFERPOOL_ERROR_ARGUMENT);
    EXPECT_OK(inferpool_check(pool));
}

static void double_interior_and_foreign_frees_are_caught(void) {
    inferpool_pool *pool = PLAIN_POOL(), *other = PLAIN_POOL();
    for (size_t size = 200; size < GIB; size *= 200) {
        char *block = allocate(pool, size), *foreign = allocate(other, size);
        expect_misuse(pool, block + 1, "it is 1 bytes inside a block");
        expect_misuse(pool, block + size / 128 * 64, "inside a block");
        expect_misuse(pool, foreign, "it is not from this pool");
        expect_misuse(pool, &size, "it is not from this pool");
        EXPECT_OK(inferpool_free(pool, block));
        expect_misuse(pool, block, "it is already free");
        inferpool_trim(pool);
        expect_misuse(pool, block, "it is already free");
        inferpool_free(other, foreign);
    }
    finish(pool);
    finish(other);
}

static void zeroed_blocks_are_zero_on_recycled_memory(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *offset = allocate(pool, 100 * KIB);
    for (size_t size = 100; size < 100 * MIB; size = size * 7 + 1) {
        inferpool_free(pool, allocate_touched(pool, size));
        void *block;
        EXPECT_OK(inferpool_allocate_zeroed(pool, size, 0, 0, &block));
        EXPECT(is_filled_with(block, inferpool_usable_size(pool, block), 0));
        inferpool_free(pool, block);
    }
    inferpool_free(pool, offset);
    finish(pool);
}

__attribute__((no_sanitize_address)) static void a_read_just_past_any_block_does_not_crash(void) {
    enum { TO_FILL_A_RANGE = 1024 };
    inferpool_pool *pool = PLAIN_POOL();
    static char *blocks[TO_FILL_A_RANGE + 1];
    for (size_t i = 0; i <= TO_FILL_A_RANGE; i++) {
        blocks[i] = allocate(pool, i ? 64 * KIB - 1 : 2 * MIB);
        EXPECT(((volatile char *)blocks[i])[inferpool_usable_size(pool, blocks[i]) + 63] == 0);
    }
    for (size_t i = 0; i <= TO_FILL_A_RANGE; i++)
        inferpool_free(pool, blocks[i]);
    finish(pool);
}

static void tags_count_live_bytes_across_a_resize(void) {
    inferpool_pool *pool = PLAIN_POOL();
    inferpool_tag tag, again;
    EXPECT_OK(inferpool_tag_named("decoder", &tag));
    EXPECT_OK(inferpool_tag_named("decoder", &again));
    EXPECT(tag == again && strcmp(inferpool_tag_name(tag), "decoder") == 0);
    void *block;
    EXPECT_OK(inferpool_allocate(pool, 100, 0, tag, &block));
    const size_t sizes[] = {120, 5 * MIB, 9 * MIB, MIB, 10};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint64_t live[40];
        inferpool_stats stats = {.struct_size = sizeof stats};
        EXPECT_OK(inferpool_reallocate(pool, sizes[i], &block));
        EXPECT_OK(inferpool_get_stats(pool, &stats, live, 40));
        EXPECT(live[tag] == sizes[i] && live[INFERPOOL_UNTAGGED] == 0 && live[39] == 0);
    }
    inferpool_free(pool, block);
    finish(pool);
}

static void a_shorter_stats_struct_is_not_overrun(void) {
    inferpool_pool *pool = PLAIN_POOL();
    inferpool_stats stats = {.struct_size = 2 * sizeof(uint64_t), .live_bytes = 7, .frees = 7};
    EXPECT_OK(inferpool_get_stats(pool, &stats, NULL, 0));
    EXPECT(stats.live_bytes == 0 && stats.frees == 7);
    stats.struct_size = 0;
    EXPECT(inferpool_get_stats(pool, &stats, NULL, 0) == INFERPOOL_ERROR_ARGUMENT);
    finish(pool);
}

static void a_block_outlives_the_last_reference_to_its_pool(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *block = allocate_touched(pool, MIB);
    inferpool_release(pool);
    EXPECT(is_filled_with(block, MIB, 0x5a));
    EXPECT_OK(inferpool_free(pool, block));
}

static void the_check_finds_damage(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *large = allocate(pool, MIB), *small = allocate(pool, 100);
    Extent *extent = large_find(&pool->large, (uintptr_t)large);
    Slab *slab = depot_slab_at(&pool->small.depot, (uintptr_t)small);
    uint64_t *words[] = {
        &extent->size, &extent->asked_size, extent->region->whole,   extent->region->frames->used,
        &slab->backed, slab->free,          &pool->large.usage.frees};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        *words[i] ^= 1;
        EXPECT(inferpool_check(pool) == INFERPOOL_ERROR_CORRUPT);
        *words[i] ^= 1;
    }
    inferpool_free(pool, large);
    inferpool_free(pool, small);
    finish(pool);
}

int main(void) {
    RUN(blocks_report_their_capacity_and_owner);
    RUN(impossible_sizes_are_refused_and_change_nothing);
    RUN(double_interior_and_foreign_frees_are_caught);
    RUN(zeroed_blocks_are_zero_on_recycled_memory);
    RUN(a_read_just_past_any_block_does_not_crash);
    RUN(tags_count_live_bytes_across_a_resize);
    RUN(a_shorter_stats_struct_is_not_overrun);
    RUN(a_block_outlives_the_last_reference_to_its_pool);
    RUN(the_check_finds_damage);
    return 0;
}
