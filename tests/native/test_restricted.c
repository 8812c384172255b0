/* Real limits of the kernel, each set in a child. Sanitizers cannot run under them. */
#include "harness.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static void churn(inferpool_pool *pool, bool may_fail) {
    Workload workload = {.pool = pool, .random = 4, .largest = 8 * MIB, .may_fail = may_fail};
    for (int step = 0; step < 600; step++) {
        workload_step(&workload);
        if (step % 100 == 0)
            inferpool_trim(pool);
        if (step % 10 == 0)
            workload_verify(&workload);
    }
    workload_free_all(&workload);
}

static void set_limit(int resource, size_t bytes) {
    EXPECT(setrlimit(resource, &(struct rlimit){bytes, bytes}) == 0);
}

static void under_an_address_limit(void *unused) {
    set_limit(RLIMIT_AS, 4 * GIB);
    inferpool_pool *pool = PLAIN_POOL();
    churn(pool, false);
    void *outside = malloc(3 * GIB), *blocks[32];
    EXPECT(outside);
    free(outside);
    size_t count = 0;
    while (count < 32 && inferpool_allocate(pool, 200 * MIB, 0, 0, &blocks[count]) == INFERPOOL_OK)
        count++;
    EXPECT(count >= 14 && count < 21 && strstr(inferpool_last_error(), "the system has no memory"));
    while (count)
        inferpool_free(pool, blocks[--count]);
    /* The emptied ranges make way for one large one. */
    inferpool_free(pool, allocate(pool, 3 * GIB));
    for (size_t size = 300 * MIB; size <= 400 * MIB; size += 10 * MIB)
        inferpool_free(pool, allocate(pool, size));
    inferpool_trim(pool);
    outside = malloc(3 * GIB);
    EXPECT(outside);
    free(outside);
    churn(pool, false);
    finish(pool);
    (void)unused;
}

static void under_a_data_limit(void *unused) {
    set_limit(RLIMIT_DATA, GIB);
    inferpool_pool *pool = PLAIN_POOL();
    void *block;
    EXPECT(inferpool_allocate(pool, 2 * GIB, 0, 0, &block) == INFERPOOL_ERROR_NO_MEMORY);
    /* A refused allocation takes none of the allowance with it. */
    EXPECT_OK(CONFIGURE(pool, "limit", "256MiB"));
    EXPECT(inferpool_allocate(pool, 900 * MIB, 0, 0, &block) == INFERPOOL_ERROR_LIMIT);
    block = malloc(500 * MIB);
    EXPECT(block);
    free(block);
    /* Nor does a freed one. */
    EXPECT_OK(CONFIGURE(pool, "limit", "none"));
    inferpool_free(pool, allocate(pool, 800 * MIB));
    block = malloc(800 * MIB);
    EXPECT(block);
    free(block);
    churn(pool, false);
    finish(pool);
    (void)unused;
}

static void with_locked_memory(void *flags) {
    inferpool_pool *pool = PLAIN_POOL();
    char *block = allocate_touched(pool, 8 * MIB);
    if (mlockall((int)(uintptr_t)flags) != 0) {
        puts("skipped: mlockall needs CAP_IPC_LOCK");
        return;
    }
    inferpool_free(pool, block);
    size_t released = inferpool_trim(pool);
    EXPECT(released == 8 * MIB - bytes_in_memory(block, 8 * MIB));
    churn(pool, false);
    inferpool_trim(pool);
    EXPECT(stats_of(pool).peak_resident_bytes < 512 * MIB);
    finish(pool);
}

static void without_huge_pages(void *unused) {
    EXPECT(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    inferpool_pool *pool = PLAIN_POOL();
    churn(pool, false);
    finish(pool);
    (void)unused;
}

/* Uses up this process's mappings but for `left`. */
static void near_the_mapping_limit(void *left) {
    inferpool_pool *pool = PLAIN_POOL();
    churn(pool, false);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), most = 4 * MIB, made = 0;
    char *pages = mmap(NULL, most * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    while (2 * made + 1 < most && mprotect(pages + (2 * made + 1) * page, page, PROT_READ) == 0)
        made++;
    for (size_t freed = 0; freed < (uintptr_t)left; freed += 2)
        EXPECT(mprotect(pages + (2 * --made + 1) * page, page, PROT_NONE) == 0);
    churn(pool, true);
    EXPECT(munmap(pages, most * page) == 0);
    churn(pool, false);
    finish(pool);
}

int main(void) {
    (void)setvbuf(stdout, NULL, _IONBF, 0);
    EXPECT(run_in_child(under_an_address_limit, NULL) == 0);
    EXPECT(run_in_child(under_a_data_limit, NULL) == 0);
    EXPECT(run_in_child(with_locked_memory, (void *)MCL_CURRENT) == 0);
    EXPECT(run_in_child(with_locked_memory, (void *)MCL_FUTURE) == 0);
    EXPECT(run_in_child(with_locked_memory, (void *)(MCL_CURRENT | MCL_FUTURE)) == 0);
    EXPECT(run_in_child(without_huge_pages, NULL) == 0);
    for (uintptr_t left = 0; left <= 12; left += 6)
        EXPECT(run_in_child(near_the_mapping_limit, (void *)left) == 0);
    return 0;
}
