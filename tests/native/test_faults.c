/* Fails the first system call, then the second and so on, once and from then on.
 * The linker routes the core's calls through the __wrap_ functions. */
#include "harness.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

long __real_syscall(long number, ...);
int __real_munmap(void *start, size_t size);
int __real_mprotect(void *start, size_t size, int protection);
int __real_madvise(void *start, size_t size, int advice);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument);

/* What a failed call that replaces a mapping does to its target. */
typedef enum Damage { LEAVES_IT, UNMAPS_IT, LETS_A_STRANGER_IN, DAMAGE_KINDS } Damage;

#define MAX_STRANGERS 256
#define STRANGER_BYTE 0x77

static struct {
    size_t calls, failing_call;
    bool persistent, no_threads;
    Damage damage;
    char *strangers[MAX_STRANGERS];
    size_t stranger_sizes[MAX_STRANGERS], stranger_count;
} fault;

static size_t strangers_seen;

static bool fails(void) {
    if (!fault.failing_call)
        return false;
    fault.calls++;
    bool due =
        fault.persistent ? fault.calls >= fault.failing_call : fault.calls == fault.failing_call;
    errno = due ? ENOMEM : errno;
    return due;
}

/* The stranger may come before the pool has lifted the sanitizer's poison. */
__attribute__((no_sanitize_address)) static long damage(void *target, size_t size) {
    if (fault.damage == UNMAPS_IT)
        __real_munmap(target, size);
    if (fault.damage == LETS_A_STRANGER_IN) {
        EXPECT(fault.stranger_count < MAX_STRANGERS);
        EXPECT(mmap(target, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                    -1, 0) == target);
        *(char *)target = STRANGER_BYTE;
        fault.stranger_sizes[fault.stranger_count] = size;
        fault.strangers[fault.stranger_count++] = target;
    }
    errno = ENOMEM;
    return -1;
}

long __wrap_syscall(long number, ...) {
    long given[6];
    va_list arguments;
    va_start(arguments, number);
    size_t count = number == SYS_gettid   ? 0
                   : number == SYS_tgkill ? 3
                   : number == SYS_mremap ? 5
                                          : 6;
    for (size_t i = 0; i < 6; i++)
        given[i] = i < count ? va_arg(arguments, long) : 0;
    va_end(arguments);
    size_t size = (size_t)given[1];
    /* Under an emulator a large reservation is slow, and hundreds of pools are made here. */
    if (number == SYS_mmap && size > 300 * MIB)
        return -1;
    if (number == SYS_mmap && fails())
        return given[3] & MAP_FIXED ? damage((void *)given[0], size) : -1;
    if (number == SYS_mremap && fails())
        return damage((void *)given[4], size);
    return __real_syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

int __wrap_munmap(void *start, size_t size) {
    return fails() ? -1 : __real_munmap(start, size);
}

int __wrap_mprotect(void *start, size_t size, int protection) {
    return fails() ? -1 : __real_mprotect(start, size, protection);
}

int __wrap_madvise(void *start, size_t size, int advice) {
    return fails() ? -1 : __real_madvise(start, size, advice);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    return fault.no_threads ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}

static void put(Workload *workload, size_t slot, size_t size, bool zeroed) {
    void *block;
    if ((zeroed ? inferpool_allocate_zeroed : inferpool_allocate)(workload->pool, size, 0, 0,
                                                                  &block) != INFERPOOL_OK)
        return;
    workload->slots[slot] = (Stamped){block, size, 0};
    EXPECT(!zeroed || stamp_holds(&workload->slots[slot], size));
    workload->slots[slot].stamp = (char)(slot + 1);
    stamp(&workload->slots[slot]);
    workload_verify(workload);
}

static void drop(Workload *workload, size_t slot) {
    EXPECT_OK(inferpool_free(workload->pool, workload->slots[slot].block));
    workload->slots[slot] = (Stamped){0};
}

static void grow(Workload *workload, size_t slot, size_t size) {
    void *block = workload->slots[slot].block;
    if (block && inferpool_reallocate(workload->pool, size, &block) == INFERPOOL_OK)
        workload->slots[slot].block = block;
    workload_verify(workload);
}

static void verify(void *workload) {
    workload_verify(workload);
}

/* Every kind of system call that the core makes. Any allocation may fail, but none may do harm. */
static void story(Workload *workload) {
    put(workload, 0, 100, false);
    put(workload, 1, 5 * MIB, false);
    put(workload, 2, 7 * MIB, false);
    put(workload, 3, 100 * KIB, false);
    drop(workload, 1);
    put(workload, 4, 6 * MIB, false); /* moves cached frames */
    grow(workload, 2, 10 * MIB);      /* moves its own */
    grow(workload, 2, 12 * MIB);      /* in place */
    drop(workload, 4);
    EXPECT(run_in_child(verify, workload) == 0);
    put(workload, 5, 6 * MIB, false);
    EXPECT(run_in_child(verify, workload) == 0);
    drop(workload, 2);
    put(workload, 6, 16 * MIB, true);
    drop(workload, 6);
    drop(workload, 0);
    inferpool_trim(workload->pool);
    put(workload, 7, MIB, true);
}

/* With no whole frame to spare, runs of pages move into frames that hold other blocks. */
static void story_at_the_limit(Workload *workload) {
    workload_free_all(workload);
    inferpool_trim(workload->pool);
    if (CONFIGURE(workload->pool, "prealloc", "0", "limit", "5MiB") != INFERPOOL_OK)
        return;
    for (size_t round = 0; round < 2; round++) {
        put(workload, 0, 1500 * KIB, false);
        put(workload, 1, 300 * KIB, false);
        put(workload, 2, 3 * MIB, false);
        drop(workload, 0);
        put(workload, 3, 1700 * KIB + round * 40 * KIB, false);
        for (size_t slot = 1; slot <= 3; slot++)
            drop(workload, slot);
    }
}

static void expect_strangers_untouched(const inferpool_pool *pool) {
    for (size_t i = 0; i < fault.stranger_count; i++) {
        EXPECT(*fault.strangers[i] == STRANGER_BYTE);
        EXPECT(!pool || !inferpool_owns(pool, fault.strangers[i]));
        if (!pool)
            __real_munmap(fault.strangers[i], fault.stranger_sizes[i]);
    }
}

/* Returns whether the failing call was reached. */
static bool run_story(size_t failing_call, bool persistent, Damage kind) {
    memset(&fault, 0, sizeof fault);
    fault.persistent = persistent;
    fault.damage = kind;
    fault.failing_call = failing_call;
    const char *const settings[] = {"release_after", "never", "prealloc", "2MiB", NULL};
    Workload workload = {.random = failing_call, .largest = 4 * MIB};
    bool created = inferpool_create(settings, &workload.pool) == INFERPOOL_OK;
    if (created) {
        story(&workload);
        story_at_the_limit(&workload);
    }
    fault.failing_call = 0;
    if (created) {
        EXPECT_OK(CONFIGURE(workload.pool, "limit", "none"));
        workload_verify(&workload);
        workload_free_all(&workload);
        inferpool_free(workload.pool, allocate(workload.pool, 30 * MIB));
        for (int step = 0; step < 10; step++)
            workload_step(&workload);
        workload_free_all(&workload);
        inferpool_trim(workload.pool);
        expect_strangers_untouched(workload.pool);
        finish(workload.pool);
    }
    expect_strangers_untouched(NULL);
    strangers_seen += fault.stranger_count;
    return fault.calls >= failing_call;
}

static void each_system_call_fails_in_turn(void) {
    size_t call = 1;
    for (; run_story(call, false, LETS_A_STRANGER_IN); call++) {
        /* The other kinds of damage differ only for the calls that can do any. */
        bool replaces_a_mapping = fault.stranger_count > 0;
        for (Damage kind = LEAVES_IT; kind < DAMAGE_KINDS; kind++) {
            if (replaces_a_mapping && kind != LETS_A_STRANGER_IN)
                run_story(call, false, kind);
            if (replaces_a_mapping || kind == LEAVES_IT)
                run_story(call, true, kind);
        }
    }
    printf("%zu calls\n", call - 1);
    EXPECT(call > 30 && (strangers_seen > 0 || !system_facts().page_moves));
}

static void without_a_thread_callers_give_the_cache_back(void) {
    fault.no_threads = true;
    inferpool_pool *pool = POOL("release_after", "1h");
    inferpool_free(pool, allocate(pool, 64 * MIB));
    for (int polls = 0; polls < 2000 && stats_of(pool).resident_bytes > 2 * MIB; polls++) {
        inferpool_free(pool, allocate(pool, 100));
        usleep(10000);
    }
    EXPECT(stats_of(pool).resident_bytes <= 2 * MIB);
    finish(pool);
}

int main(void) {
    system_facts();
    RUN(each_system_call_fails_in_turn);
    RUN(without_a_thread_callers_give_the_cache_back);
    return 0;
}
