#include "harness.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define STAMP_GAP (64 * KIB)

void report_failure(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: expected %s\n(last error: %s)\n", file, line, condition,
            inferpool_last_error());
    abort();
}

inferpool_pool *make_pool(const char *const *settings) {
    inferpool_pool *pool = NULL;
    EXPECT_OK(inferpool_create(settings, &pool));
    return pool;
}

void finish(inferpool_pool *pool) {
    EXPECT_OK(inferpool_check(pool));
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.live_bytes == 0 && stats.capacity_bytes == 0 && stats.allocations == stats.frees);
    inferpool_release(pool);
}

inferpool_stats stats_of(inferpool_pool *pool) {
    inferpool_stats stats = {.struct_size = sizeof stats};
    EXPECT_OK(inferpool_get_stats(pool, &stats, NULL, 0));
    return stats;
}

inferpool_private_system system_facts(void) {
    inferpool_private_system facts;
    inferpool_private_get_system(&facts);
    return facts;
}

char *allocate(inferpool_pool *pool, size_t size) {
    void *block = NULL;
    EXPECT_OK(inferpool_allocate(pool, size, 0, INFERPOOL_UNTAGGED, &block));
    return block;
}

char *allocate_touched(inferpool_pool *pool, size_t size) {
    return memset(allocate(pool, size), 0x5a, size);
}

bool is_refused(inferpool_pool *pool, size_t size) {
    void *block = NULL;
    return inferpool_allocate(pool, size, 0, 0, &block) == INFERPOOL_ERROR_LIMIT && !block;
}

size_t bytes_in_memory(const void *start, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = size / page, present = 0;
    unsigned char *states = malloc(pages);
    EXPECT(states && mincore((void *)start, size, states) == 0);
    for (size_t i = 0; i < pages; i++)
        present += states[i] & 1;
    free(states);
    return present * page;
}

size_t mapping_count(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps);
    size_t lines = 0;
    for (int c; (c = fgetc(maps)) != EOF;)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

bool is_filled_with(const char *block, size_t size, char value) {
    return size == 0 || (block[0] == value && memcmp(block, block + 1, size - 1) == 0);
}

bool resident_falls_to(inferpool_pool *pool, size_t bytes) {
    for (int polls = 0; polls < 4000 && stats_of(pool).resident_bytes > bytes; polls++)
        usleep(5000);
    return stats_of(pool).resident_bytes <= bytes;
}

int run_in_child(void (*body)(void *), void *context) {
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        alarm(60);
        body(context);
        _exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    return status;
}

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 24;
}

void stamp(const Stamped *stamped) {
    for (size_t offset = 0; offset < stamped->size; offset += STAMP_GAP)
        stamped->block[offset] = stamped->stamp;
    if (stamped->size)
        stamped->block[stamped->size - 1] = stamped->stamp;
}

static bool marks_equal(const Stamped *stamped, size_t up_to, char value) {
    for (size_t offset = 0; offset < stamped->size && offset < up_to; offset += STAMP_GAP)
        if (stamped->block[offset] != value)
            return false;
    return !stamped->size || stamped->size > up_to || stamped->block[stamped->size - 1] == value;
}

bool stamp_holds(const Stamped *stamped, size_t up_to) {
    return marks_equal(stamped, up_to, stamped->stamp);
}

/* Spread evenly over the orders of magnitude. */
static size_t random_size(Workload *workload) {
    size_t bound = workload->largest >> next_random(&workload->random) % 6;
    if (next_random(&workload->random) % 2)
        bound >>= next_random(&workload->random) % 16;
    return next_random(&workload->random) % (bound + 1);
}

static bool succeeded(Workload *workload, inferpool_status status) {
    bool refused = status == INFERPOOL_ERROR_LIMIT || status == INFERPOOL_ERROR_NO_MEMORY;
    EXPECT(status == INFERPOOL_OK || (refused && workload->may_fail));
    workload->failures += refused;
    return !refused;
}

static void fill_slot(Workload *workload, Stamped *slot) {
    size_t size = random_size(workload);
    size_t alignment =
        next_random(&workload->random) % 8 ? 64 : (size_t)1 << next_random(&workload->random) % 22;
    bool zeroed = next_random(&workload->random) % 4 == 0;
    void *block;
    if (!succeeded(workload, (zeroed ? inferpool_allocate_zeroed : inferpool_allocate)(
                                 workload->pool, size, alignment, INFERPOOL_UNTAGGED, &block)))
        return;
    EXPECT((uintptr_t)block % alignment == 0 && (uintptr_t)block % 64 == 0);
    *slot = (Stamped){block, size, (char)(next_random(&workload->random) % 127 + 1)};
    EXPECT(!zeroed || marks_equal(slot, size, 0));
    stamp(slot);
}

static void resize_slot(Workload *workload, Stamped *slot) {
    size_t size = next_random(&workload->random) % 2 ? random_size(workload)
                                                     : slot->size + random_size(workload) / 4;
    void *block = slot->block;
    if (!succeeded(workload, inferpool_reallocate(workload->pool, size, &block))) {
        EXPECT(block == slot->block && stamp_holds(slot, slot->size));
        return;
    }
    slot->block = block;
    EXPECT(stamp_holds(slot, size));
    slot->size = size;
    stamp(slot);
}

static void empty_slot(Workload *workload, Stamped *slot) {
    EXPECT(!slot->block || stamp_holds(slot, slot->size));
    EXPECT_OK(inferpool_free(workload->pool, slot->block));
    *slot = (Stamped){0};
}

void workload_step(Workload *workload) {
    Stamped *slot = &workload->slots[next_random(&workload->random) % WORKLOAD_SLOTS];
    if (!slot->block)
        fill_slot(workload, slot);
    else if (next_random(&workload->random) % 4 == 0)
        resize_slot(workload, slot);
    else
        empty_slot(workload, slot);
}

void workload_verify(const Workload *workload) {
    EXPECT_OK(inferpool_check(workload->pool));
    for (const Stamped *slot = workload->slots; slot < workload->slots + WORKLOAD_SLOTS; slot++)
        EXPECT(!slot->block || stamp_holds(slot, slot->size));
}

void workload_free_all(Workload *workload) {
    for (size_t i = 0; i < WORKLOAD_SLOTS; i++)
        empty_slot(workload, &workload->slots[i]);
}
