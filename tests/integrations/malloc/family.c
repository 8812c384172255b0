/* What each call promises. */
#include "cases.h"

#include <malloc.h>
#include <stdint.h>

static const size_t sizes[] = {1, 4 * KIB, LARGE - 1, LARGE, LARGE + 1, MIB - 16, MIB, 5 * MIB + 3};
#define FOR_EACH_SIZE(size)                                                                        \
    for (size_t nth = 0, size; nth < sizeof sizes / sizeof *sizes && (size = sizes[nth]); nth++)

static void check_and_free(void *block, size_t size, size_t alignment) {
    EXPECT(is_in_place(block, size) && (uintptr_t)block % alignment == 0);
    EXPECT(malloc_usable_size(block) >= size);
    memset(block, 0xff, malloc_usable_size(block));
    errno = EDOM;
    free(block);
    EXPECT(errno == EDOM && pooled_bytes() == 0);
}

CASE(plain_blocks) {
    FOR_EACH_SIZE (size)
        check_and_free(malloc(size), size, 16);
    FOR_EACH_SIZE (size)
        check_and_free(realloc(NULL, size), size, 16);
    FOR_EACH_SIZE (size)
        check_and_free(reallocarray(NULL, size, 1), size, 16);
    check_and_free(malloc(0), 0, 16);
    free(NULL);
    EXPECT(malloc_usable_size(NULL) == 0);
}

/* JAX copies such an array, and would share one that is better aligned. */
CASE(a_great_block_starts_16_bytes_into_a_page) {
    EXPECT((uintptr_t)malloc(40 * MIB) % 4096 == 16);
}

CASE(zeroed_blocks_in_used_memory) {
    FOR_EACH_SIZE (size) {
        use_a_block(size);
        void *block = calloc(size, 1);
        EXPECT(is_filled(block, 0, size));
        check_and_free(block, size, 16);
    }
}

CASE(aligned_blocks) {
    size_t page = (size_t)getpagesize();
    FOR_EACH_SIZE (size) {
        for (size_t alignment = 8; alignment <= 8 * MIB; alignment *= 2) {
            void *block = NULL;
            EXPECT(posix_memalign(&block, alignment, size) == 0);
            check_and_free(block, size, alignment);
            check_and_free(memalign(alignment, size), size, alignment);
            check_and_free(aligned_alloc(alignment, size), size, alignment);
        }
        check_and_free(valloc(size), size, page);
        check_and_free(pvalloc(size), (size + page - 1) / page * page, page);
    }
}

CASE(odd_alignments) {
    const size_t odd[] = {0, 1, 4, 24, 4097};
    for (size_t nth = 0; nth < sizeof odd / sizeof *odd; nth++) {
        void *block = &block;
        EXPECT(posix_memalign(&block, odd[nth], MIB) == EINVAL && block == &block);
    }
    void *rounded_up = memalign(3000, MIB);
    EXPECT(rounded_up && (uintptr_t)rounded_up % 4096 == 0);
    free(rounded_up);
    EXPECT(!memalign(SIZE_MAX, MIB) && errno == EINVAL);
}

#define FAILS(call) (errno = 0, !(call) && errno == ENOMEM)

CASE(impossible_sizes) {
    const size_t impossible[] = {SIZE_MAX, SIZE_MAX - 15, PTRDIFF_MAX, (size_t)1 << 60};
    char *kept = memset(malloc(MIB), 5, MIB), *small = memset(malloc(9), 5, 9);
    for (size_t nth = 0; nth < sizeof impossible / sizeof *impossible; nth++) {
        size_t size = impossible[nth];
        EXPECT(FAILS(malloc(size)) && FAILS(calloc(size, 1)) && FAILS(calloc(size, 16)));
        EXPECT(FAILS(memalign(64, size)) && FAILS(valloc(size)) && FAILS(pvalloc(size)));
        EXPECT(FAILS(realloc(kept, size)) && FAILS(realloc(small, size)));
        EXPECT(FAILS(reallocarray(kept, size, 16)));
        void *block = NULL;
        EXPECT(posix_memalign(&block, 64, size) == ENOMEM && !block);
    }
    EXPECT(is_filled(kept, 5, MIB) && is_filled(small, 5, 9));
}

CASE(resizing_between_all_sizes) {
    for (size_t alignment = 16; alignment <= 64; alignment *= 4) {
        FOR_EACH_SIZE (from) {
            FOR_EACH_SIZE (to) {
                void *block = memalign(alignment, from);
                size_t usable = malloc_usable_size(block);
                block = realloc(memset(block, 3, usable), to);
                EXPECT(block && is_filled(block, 3, usable < to ? usable : to));
                check_and_free(block, to, 16);
            }
            EXPECT(!realloc(memalign(alignment, from), 0) && pooled_bytes() == 0);
        }
    }
}

CASE(blocks_pass_between_libc_and_the_program) {
    char *text = memset(calloc(MIB + 1, 1), 'x', MIB), *copy = strdup(text);
    EXPECT(is_in_place(copy = realloc(copy, 2 * MIB), MIB) && strcmp(copy, text) == 0);
    size_t capacity = LARGE;
    char *line = malloc(capacity);
    FILE *stream = fmemopen(text, MIB, "r");
    EXPECT(getline(&line, &capacity, stream) == MIB && strcmp(line, text) == 0);
    fclose(stream);
    free(line), free(copy), free(text);
    EXPECT(pooled_bytes() == 0);
}

/* As ctypes does, and a library that is opened with RTLD_DEEPBIND. */
CASE(calls_taken_from_libc_itself) {
    void *libc = dlopen("libc.so.6", RTLD_LAZY);
#define OF_LIBC(name) ((__typeof__(name) *)dlsym(libc, #name))
    FOR_EACH_SIZE (size) {
        void *block = memset(malloc(size), 9, size);
        EXPECT(OF_LIBC(malloc_usable_size)(block) >= size);
        EXPECT(is_filled(block = OF_LIBC(realloc)(block, 2 * size), 9, size));
        OF_LIBC(free)(block);
        free(OF_LIBC(malloc)(size));
    }
    EXPECT(pooled_bytes() == 0);
}
