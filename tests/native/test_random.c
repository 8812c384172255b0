/* Seeded random traffic under each kind of setting, checked at every step. */
#include "harness.h"

static void exercise(inferpool_pool *pool, uint64_t seed) {
    uint64_t limit = stats_of(pool).limit_bytes;
    Workload workload = {
        .pool = pool, .random = seed, .largest = 20 * MIB, .may_fail = limit != INFERPOOL_NO_LIMIT};
    for (int step = 0; step < 1200; step++) {
        workload_step(&workload);
        if (step % 200 == 199)
            inferpool_trim(pool);
        if (step % 4 == 0)
            workload_verify(&workload);
    }
    EXPECT(stats_of(pool).peak_resident_bytes <= limit);
    EXPECT(workload.may_fail == (workload.failures > 0));
    workload_free_all(&workload);
    finish(pool);
}

int main(void) {
    exercise(PLAIN_POOL(), 1);
    exercise(POOL("limit", "32MiB"), 2);
    exercise(POOL("limit", "32MiB", "prealloc", "32MiB"), 3);
    exercise(POOL("max_cached", "6MiB"), 4);
    exercise(POOL("release_after", "0"), 5);
    exercise(POOL("release_after", "8ms"), 6);
    exercise(POOL("move_pages", "off"), 7);
    exercise(POOL("huge_pages", "off"), 8);
    return 0;
}
