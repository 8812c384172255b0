/* Threads allocate, hand blocks to each other and free, while another trims and reconfigures.
 * An argument gives the number of allocations and frees for a long run. */
#include "harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* More than there are shards, so that some share one. */
#define THREADS 20
#define MAILBOXES 64

static inferpool_pool *pool;
static _Atomic(char *) mailboxes[MAILBOXES];
static atomic_int working;
static uint64_t operations = 100000;

/* A parcel begins with its size and is filled with the low byte of that. */
static void open_parcel(char *parcel) {
    if (!parcel)
        return;
    size_t size = *(size_t *)parcel;
    EXPECT(is_filled_with(parcel + sizeof size, size - sizeof size, (char)size));
    EXPECT_OK(inferpool_free(pool, parcel));
}

static void send_parcel(uint64_t *random) {
    size_t size = 8 + next_random(random) % (next_random(random) % 64 ? 2 * KIB : 200 * KIB);
    void *parcel;
    if (inferpool_allocate(pool, size, 0, 0, &parcel) != INFERPOOL_OK)
        return;
    *(size_t *)memset(parcel, (char)size, size) = size;
    open_parcel(atomic_exchange(&mailboxes[next_random(random) % MAILBOXES], parcel));
}

/* Much the same sizes again and again, which are reused without the shared lock. Some change hands,
 * so that blocks are also taken off another thread's free list. */
static void use_scratch(uint64_t *random) {
    static const size_t sizes[] = {64, 64 * KIB, 96 * KIB};
    size_t least = sizes[next_random(random) % 3];
    for (int i = 0; i < 3; i++) {
        size_t size = least + next_random(random) % 2 * (next_random(random) % (least / 8));
        void *parcel;
        if (inferpool_allocate(pool, size, 0, 0, &parcel) != INFERPOOL_OK)
            return;
        *(size_t *)memset(parcel, (char)(60 + i), 64) = (size_t)60 + (size_t)i;
        bool hand_on = next_random(random) % 8 == 0;
        open_parcel(hand_on ? atomic_exchange(&mailboxes[size / KIB % MAILBOXES], parcel) : parcel);
    }
}

static void *work(void *seed) {
    Workload workload = {
        .pool = pool, .random = (uintptr_t)seed, .largest = 6 * MIB, .may_fail = true};
    for (uint64_t done = 0; done < operations / THREADS; done += 2) {
        send_parcel(&workload.random);
        if (done % 8 == 0)
            use_scratch(&workload.random);
        if (done % 32 == 0)
            workload_step(&workload);
    }
    workload_free_all(&workload);
    working--;
    return NULL;
}

static void meddle(uint64_t *random) {
    static const char *const changes[][2] = {
        {"limit", "40MiB"},     {"limit", "none"},        {"limit", "auto"},
        {"max_cached", "3MiB"}, {"max_cached", "none"},   {"max_cached", "none"},
        {"release_after", "0"}, {"release_after", "8ms"}, {"release_after", "1s"},
        {"move_pages", "off"},  {"move_pages", "auto"},   {"huge_pages", "off"},
        {"huge_pages", "auto"}, {"prealloc", "8MiB"},     {"prealloc", "0"},
    };
    const char *const *change = changes[next_random(random) % (sizeof changes / sizeof *changes)];
    EXPECT_OK(CONFIGURE(pool, change[0], change[1]));
    EXPECT_OK(inferpool_check(pool));
    inferpool_stats stats = stats_of(pool);
    EXPECT(stats.live_bytes <= stats.capacity_bytes);
    EXPECT(stats.capacity_bytes <= stats.resident_bytes);
    if (next_random(random) % 4 == 0)
        inferpool_trim(pool);
    inferpool_reset_peak(pool);
}

int main(int count, char **arguments) {
    operations = count > 1 ? strtoull(arguments[1], NULL, 10) : operations;
    pool = POOL("release_after", "8ms");
    pthread_t threads[THREADS];
    working = THREADS;
    for (uintptr_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, work, (void *)(i + 1)) == 0);
    for (uint64_t random = 5; working; usleep(5000))
        meddle(&random);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < MAILBOXES; i++)
        open_parcel(mailboxes[i]);
    inferpool_stats stats = stats_of(pool);
    printf("%zu allocations, %zu frees, %zu refusals, %zu live bytes\n", (size_t)stats.allocations,
           (size_t)stats.frees, (size_t)stats.refusals, (size_t)stats.live_bytes);
    finish(pool);
    return 0;
}
