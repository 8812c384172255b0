/* libFuzzer target: every two bytes choose a call on a pool, which is checked after each. */
#include "harness.h"

static const char *const changes[][2] = {
    {"limit", "9MiB"},     {"limit", "64MiB"},     {"max_cached", "0"},  {"max_cached", "none"},
    {"move_pages", "off"}, {"move_pages", "auto"}, {"prealloc", "4MiB"}, {"prealloc", "0"},
    {"huge_pages", "off"}, {"huge_pages", "auto"}, {"debug", "on"},      {"debug", "off"},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Workload workload = {.pool = POOL("limit", "64MiB"), .largest = 12 * MIB, .may_fail = true};
    for (size_t at = 0; at + 1 < size; at += 2) {
        const char *const *change = changes[data[at + 1] % (sizeof changes / sizeof *changes)];
        workload.random = (uint64_t)data[at] << 8 | data[at + 1];
        if (data[at] == 0)
            inferpool_trim(workload.pool);
        else if (data[at] < 16)
            EXPECT_OK(CONFIGURE(workload.pool, change[0], change[1]));
        else
            workload_step(&workload);
        workload_verify(&workload);
    }
    workload_free_all(&workload);
    finish(workload.pool);
    return 0;
}
