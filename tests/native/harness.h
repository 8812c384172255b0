/* What the C tests share. */
#ifndef HARNESS_H
#define HARNESS_H

#include "inferpool_private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define EXPECT(condition) ((condition) ? (void)0 : report_failure(__FILE__, __LINE__, #condition))
#define EXPECT_OK(call) EXPECT((call) == INFERPOOL_OK)
#define RUN(test) (printf("%s\n", #test), fflush(stdout), test())
/* POOL("limit", "8MiB"). Nothing is released by time unless a test asks for it. */
#define POOL(...) make_pool((const char *const[]){"release_after", "never", __VA_ARGS__, NULL})
#define PLAIN_POOL() POOL("limit", "none")
#define CONFIGURE(pool, ...) inferpool_configure(pool, (const char *const[]){__VA_ARGS__, NULL})

_Noreturn void report_failure(const char *file, int line, const char *condition);

inferpool_pool *make_pool(const char *const *settings);
/* Checks the pool, expects it to be empty, and destroys it. */
void finish(inferpool_pool *pool);
inferpool_stats stats_of(inferpool_pool *pool);
inferpool_private_system system_facts(void);

char *allocate(inferpool_pool *pool, size_t size);
/* Allocated and written all over. */
char *allocate_touched(inferpool_pool *pool, size_t size);
bool is_refused(inferpool_pool *pool, size_t size);
/* The kernel's own count for a range of pages. */
size_t bytes_in_memory(const void *start, size_t size);
size_t mapping_count(void);
bool is_filled_with(const char *block, size_t size, char value);
/* Polls for up to 20 s. */
bool resident_falls_to(inferpool_pool *pool, size_t bytes);
/* Runs `body` in a forked child and returns its wait status. */
int run_in_child(void (*body)(void *), void *context);
uint64_t next_random(uint64_t *state);

/* A block with a pattern on its first and last bytes and on every 64 KiB between. */
typedef struct Stamped {
    char *block;
    size_t size;
    char stamp;
} Stamped;

void stamp(const Stamped *stamped);
bool stamp_holds(const Stamped *stamped, size_t up_to);

#define WORKLOAD_SLOTS 48

typedef struct Workload {
    inferpool_pool *pool;
    uint64_t random;
    size_t largest;
    bool may_fail; /* whether an allocation may be refused */
    size_t failures;
    Stamped slots[WORKLOAD_SLOTS];
} Workload;

/* One random allocation, reallocation or free, with contents verified. */
void workload_step(Workload *workload);
void workload_verify(const Workload *workload);
void workload_free_all(Workload *workload);

#endif
