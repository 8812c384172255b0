/* A block costs the pages that are written, and what was set on it ends with it. */
#include "harness.h"
#include "large/size_history.h"
#include "pool/pool.h"

#include <sys/mman.h>

#define MOST_BLOCKS 2048

/* A figure of the kernel's for the whole process. */
static size_t kernel_bytes(const char *key) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    EXPECT(file);
    while (fgets(line, sizeof line, file) && strncmp(line, key, strlen(key)) != 0) {
    }
    fclose(file);
    return strtoull(line + strlen(key), NULL, 10) * KIB;
}

static void run_dense_traffic(inferpool_pool *pool, size_t size, size_t total) {
    static char *blocks[MOST_BLOCKS];
    for (size_t i = 0; i < total / size; i++)
        blocks[i] = allocate_touched(pool, size);
    for (size_t i = 0; i < total / size; i++)
        inferpool_free(pool, blocks[i]);
}

static void expect_sparse_blocks_cheap(size_t size, unsigned options, size_t traffic_size) {
    static void *blocks[MOST_BLOCKS];
    size_t count = 512 * MIB / size, before = kernel_bytes("Rss:");
    inferpool_pool *pool = PLAIN_POOL();
    if (traffic_size)
        run_dense_traffic(pool, traffic_size, 256 * MIB);
    for (size_t i = 0; i < count; i++)
        EXPECT_OK(inferpool_allocate_with(pool, size, 0, 0, options, &blocks[i], NULL));
    for (size_t i = 0; i < count; i++)
        for (size_t offset = 0; offset < size; offset += MIB)
            ((char *)blocks[i])[offset] = 1;
    EXPECT(kernel_bytes("Rss:") < before + 80 * MIB);
    for (size_t i = 0; i < count; i++)
        inferpool_free(pool, blocks[i]);
    finish(pool);
}

static void sparse_blocks_stay_sparse_also_after_dense_traffic(void) {
    const size_t sizes[] = {256 * KIB, 3 * MIB, 32 * MIB, 512 * MIB};
    if (strcmp(system_facts().huge_page_mode, "always") == 0)
        return; /* then they are dense on any allocator */
    for (size_t i = 0; i < 4; i++) {
        expect_sparse_blocks_cheap(sizes[i], 0, 0);
        expect_sparse_blocks_cheap(sizes[i], 0, i < 3 ? sizes[i] : 256 * MIB);
        expect_sparse_blocks_cheap(sizes[i], INFERPOOL_ZEROED, 8 * MIB);
    }
}

static void nor_do_temporaries_in_between_make_them_dense(void) {
    inferpool_pool *pool = POOL("huge_pages", "off");
    size_t before = kernel_bytes("Rss:");
    char *layers[16];
    for (size_t i = 0; i < 16; i++) {
        inferpool_free(pool, allocate_touched(pool, 40 * MIB));
        layers[i] = memset(allocate(pool, 32 * MIB), 1, 4 * MIB);
    }
    EXPECT(kernel_bytes("Rss:") < before + (16 * 4 + 80) * MIB);
    for (size_t i = 0; i < 16; i++)
        inferpool_free(pool, layers[i]);
    finish(pool);
}

static void dense_blocks_earn_huge_pages(void) {
    if (!system_facts().huge_pages)
        return;
    inferpool_pool *pool = PLAIN_POOL();
    size_t before = kernel_bytes("AnonHugePages:");
    run_dense_traffic(pool, 8 * MIB, 256 * MIB);
    /* A kernel with no huge page at hand gives small ones. */
    size_t huge = kernel_bytes("AnonHugePages:") - before;
    EXPECT(huge == 0 || huge > 128 * MIB);
    finish(pool);
}

static void a_great_size_earns_them_for_one_block_at_a_time(void) {
    if (!system_facts().huge_pages || strcmp(system_facts().huge_page_mode, "always") == 0)
        return;
    inferpool_pool *pool = PLAIN_POOL();
    size_t size = 128 * MIB, before = kernel_bytes("AnonHugePages:");
    run_dense_traffic(pool, size, size);
    size_t at_first = kernel_bytes("AnonHugePages:") - before;
    inferpool_trim(pool);
    run_dense_traffic(pool, size, size);
    EXPECT(at_first == 0 || kernel_bytes("AnonHugePages:") - before > 2 * at_first);
    inferpool_trim(pool);
    before = kernel_bytes("Rss:");
    char *sparse[6];
    for (size_t i = 0; i < 6; i++)
        sparse[i] = allocate(pool, size);
    for (size_t offset = 0; offset < 6 * size; offset += MIB)
        sparse[offset / size][offset % size] = 1;
    EXPECT(kernel_bytes("Rss:") < before + size + 16 * MIB);
    for (size_t i = 0; i < 6; i++)
        inferpool_free(pool, sparse[i]);
    finish(pool);
}

/* Writes a new block's start, plays the release thread, and returns how much one write to each MiB
 * of the block's second half then costs. */
static size_t cost_of_second_half(unsigned options, size_t stride_at_start) {
    inferpool_pool *pool = PLAIN_POOL();
    void *block;
    EXPECT_OK(inferpool_allocate_with(pool, 128 * MIB, 0, 0, options, &block, NULL));
    for (size_t offset = 0; offset < 8 * MIB; offset += stride_at_start)
        memset((char *)block + offset, 1, 4 * KIB);
    while (large_promote(&pool->large)) {
    }
    size_t before = kernel_bytes("Rss:");
    for (size_t offset = 64 * MIB; offset < 128 * MIB; offset += MIB)
        ((char *)block)[offset] = 1;
    size_t cost = excess_over(kernel_bytes("Rss:"), before);
    inferpool_free(pool, block);
    finish(pool);
    return cost;
}

static void a_dense_start_earns_them_for_the_rest_of_a_block(void) {
    if (!system_facts().huge_pages || strcmp(system_facts().huge_page_mode, "always") == 0)
        return;
    EXPECT(cost_of_second_half(0, 64 * KIB) < 16 * MIB);
    EXPECT(cost_of_second_half(INFERPOOL_ZEROED, 4 * KIB) < 16 * MIB);
    /* A kernel with no huge page at hand gives small ones. */
    EXPECT(cost_of_second_half(0, 4 * KIB) > 32 * MIB ||
           cost_of_second_half(INFERPOOL_PRIVATE_HUGE, 4 * KIB) < 48 * MIB);
}

static void outputs_that_are_written_late_get_cached_frames_again(void) {
    inferpool_pool *pool = PLAIN_POOL();
    uint64_t released_early = 0;
    for (int round = 0; round < 8; round++) {
        char *outputs[4];
        for (size_t i = 0; i < 4; i++)
            outputs[i] = allocate(pool, 16 * MIB);
        for (size_t i = 0; i < 4; i++)
            inferpool_free(pool, memset(outputs[i], 1, 16 * MIB));
        released_early = round < 5 ? stats_of(pool).released_bytes : released_early;
    }
    EXPECT(released_early > 0 && stats_of(pool).released_bytes == released_early);
    finish(pool);
}

/* Returns what the pool released when the temporary was freed. */
static size_t fill_output_after_temporary(inferpool_pool *pool, bool writes_early) {
    char *output = writes_early ? allocate_touched(pool, 48 * MIB) : allocate(pool, 48 * MIB);
    char *temporary = allocate_touched(pool, 64 * MIB);
    size_t before = stats_of(pool).released_bytes;
    inferpool_free(pool, temporary);
    size_t released = stats_of(pool).released_bytes - before;
    inferpool_free(pool, memset(output, 1, 48 * MIB));
    return released;
}

static void a_temporary_makes_way_for_an_unwritten_block_but_only_in_the_first_round(void) {
    inferpool_pool *pool = POOL("release_after", "1h");
    EXPECT(fill_output_after_temporary(pool, false) == 48 * MIB);
    for (int round = 0; round < 3; round++)
        EXPECT(fill_output_after_temporary(pool, false) == 0);
    finish(pool);
    pool = POOL("release_after", "1h");
    EXPECT(fill_output_after_temporary(pool, true) == 0);
    finish(pool);
}

typedef void (*Setter)(char *block, size_t size);

static void forbid_access(char *block, size_t size) {
    EXPECT(mprotect(block, size, PROT_NONE) == 0);
}

static void keep_from_children(char *block, size_t size) {
    EXPECT(madvise(block, size / 2, MADV_DONTFORK) == 0);
    EXPECT(madvise(block + size / 2, size / 2, MADV_WIPEONFORK) == 0);
}

static void lock_a_page(char *block, size_t size) {
    EXPECT(mlock(block + size - 1, 1) == 0);
}

static void expect_inherited(void *stamped) {
    EXPECT(stamp_holds(stamped, SIZE_MAX));
}

static void expect_ordinary(inferpool_pool *pool, size_t size) {
    Stamped next = {allocate_touched(pool, size), size, 7};
    stamp(&next);
    EXPECT(run_in_child(expect_inherited, &next) == 0 && kernel_bytes("Locked:") == 0);
    inferpool_free(pool, next.block);
}

static const Setter setters[] = {forbid_access, keep_from_children, lock_a_page};

static void what_was_set_on_a_block_does_not_reach_the_next(void) {
    const size_t sizes[] = {128 * KIB, 5 * MIB, ALWAYS_MAPPED_BYTES};
    inferpool_pool *pool = PLAIN_POOL();
    for (size_t i = 0; i < 2 * (size_t)FREES_WITH_RESET; i++)
        inferpool_free(pool, allocate(pool, ALWAYS_MAPPED_BYTES));
    for (size_t i = 0; i < 9; i++) {
        char *block = allocate_touched(pool, sizes[i / 3]);
        setters[i % 3](block, sizes[i / 3]);
        inferpool_free(pool, block);
        expect_ordinary(pool, sizes[i / 3]);
    }
    finish(pool);
}

static void a_great_block_is_ordinary_whatever_was_there_before(void) {
    inferpool_pool *pool = PLAIN_POOL();
    for (size_t i = 0; i <= FREES_WITH_RESET; i++) {
        char *block = allocate(pool, 8 * MIB);
        if (i == FREES_WITH_RESET)
            keep_from_children(block, 8 * MIB);
        inferpool_free(pool, block);
    }
    expect_ordinary(pool, ALWAYS_MAPPED_BYTES);
    finish(pool);
}

static void nor_does_what_was_set_on_the_part_that_a_block_gives_up(void) {
    for (size_t i = 0; i < 3; i++) {
        inferpool_pool *pool = PLAIN_POOL();
        void *block = allocate_touched(pool, 8 * MIB);
        setters[i]((char *)block + 4 * MIB, 4 * MIB);
        EXPECT_OK(inferpool_reallocate(pool, 4 * MIB, &block));
        expect_ordinary(pool, 4 * MIB);
        inferpool_free(pool, block);
        finish(pool);
    }
}

static void the_pool_may_look_at_a_live_block_that_cannot_be_read(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *blocks[8];
    for (size_t i = 0; i < 8; i++)
        forbid_access(blocks[i] = allocate(pool, 16 * MIB), 16 * MIB);
    for (size_t i = 0; i < 8; i++)
        EXPECT_OK(inferpool_free(pool, blocks[i]));
    finish(pool);
}

int main(void) {
    RUN(sparse_blocks_stay_sparse_also_after_dense_traffic);
    RUN(nor_do_temporaries_in_between_make_them_dense);
    RUN(dense_blocks_earn_huge_pages);
    RUN(a_great_size_earns_them_for_one_block_at_a_time);
    RUN(a_dense_start_earns_them_for_the_rest_of_a_block);
    RUN(outputs_that_are_written_late_get_cached_frames_again);
    RUN(a_temporary_makes_way_for_an_unwritten_block_but_only_in_the_first_round);
    RUN(what_was_set_on_a_block_does_not_reach_the_next);
    RUN(a_great_block_is_ordinary_whatever_was_there_before);
    RUN(nor_does_what_was_set_on_the_part_that_a_block_gives_up);
    RUN(the_pool_may_look_at_a_live_block_that_cannot_be_read);
    return 0;
}
