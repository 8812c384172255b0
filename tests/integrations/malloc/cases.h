/* A program of cases, named on its command line. Each must also pass on glibc alone. */
#include <inferpool.h>

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LARGE (64 * KIB)

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : (dprintf(2, "line %d: %s\n", __LINE__, #condition), _exit(1)))
#define POOL_CALL(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))
#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void list_##name(int count, char **words) {                \
        chosen = count > 1 && strcmp(words[1], #name) == 0 ? name : chosen;                        \
    }                                                                                              \
    static void name(void)

static void (*chosen)(void);

static inline inferpool_pool *pool_if_preloaded(void) {
    inferpool_pool *pool = NULL;
    EXPECT(!POOL_CALL(inferpool_default) || POOL_CALL(inferpool_default)(&pool) == INFERPOOL_OK);
    return pool;
}

/* Whether the block lies where one of this size belongs. */
static inline bool is_in_place(const void *block, size_t size) {
    inferpool_pool *pool = pool_if_preloaded();
    return block && (!pool || POOL_CALL(inferpool_owns)(pool, block) == (size >= LARGE));
}

static inline bool is_filled(const void *block, int byte, size_t size) {
    const unsigned char *bytes = (const unsigned char *)block;
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline void use_a_block(size_t size) {
    void *block = malloc(size);
    EXPECT(block && is_filled(memset(block, 7, size), 7, size));
    free(block);
}

static inline size_t pooled_bytes(void) {
    inferpool_pool *pool = pool_if_preloaded();
    inferpool_stats stats;
    stats.struct_size = sizeof stats;
    stats.live_bytes = 0;
    if (pool) {
        EXPECT(POOL_CALL(inferpool_get_stats)(pool, &stats, NULL, 0) == INFERPOOL_OK);
        EXPECT(POOL_CALL(inferpool_check)(pool) == INFERPOOL_OK);
    }
    return stats.live_bytes;
}

/* NOLINTNEXTLINE(misc-definitions-in-headers) */
int main(void) {
    EXPECT(errno == 0 && !dlerror() && chosen);
    chosen();
    puts(pool_if_preloaded() ? "pooled" : "plain");
}
