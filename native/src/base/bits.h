/* Bitmaps as arrays of words. Ranges are [first, end). */
#ifndef BASE_BITS_H
#define BASE_BITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WORD_BITS 64

static inline size_t round_up(size_t value, size_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t excess_over(size_t value, size_t bound) {
    return value > bound ? value - bound : 0;
}

/* FNV-1a. */
static inline uint64_t hash_text(const char *text, size_t length, uint64_t seed) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325) + seed;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static inline size_t words_for(size_t bits) {
    return (bits + WORD_BITS - 1) / WORD_BITS;
}

static inline size_t lowest_bit(uint64_t word) {
    return (size_t)__builtin_ctzll(word);
}

static inline size_t highest_bit(uint64_t word) {
    return WORD_BITS - 1 - (size_t)__builtin_clzll(word);
}

static inline size_t count_bits(uint64_t word) {
    return (size_t)__builtin_popcountll(word);
}

static inline bool bit_get(const uint64_t *map, size_t bit) {
    return (map[bit / WORD_BITS] >> (bit % WORD_BITS)) & 1;
}

static inline void bit_put(uint64_t *map, size_t bit, bool value) {
    uint64_t mask = UINT64_C(1) << (bit % WORD_BITS);
    map[bit / WORD_BITS] = value ? map[bit / WORD_BITS] | mask : map[bit / WORD_BITS] & ~mask;
}

/* The bits of word number `word` that lie in a range which is not empty and reaches that word. */
static inline uint64_t word_mask(size_t word, size_t first, size_t end) {
    uint64_t mask = UINT64_MAX;
    if (word == first / WORD_BITS)
        mask &= UINT64_MAX << (first % WORD_BITS);
    if (word == (end - 1) / WORD_BITS)
        mask &= UINT64_MAX >> (WORD_BITS - 1 - (end - 1) % WORD_BITS);
    return mask;
}

static inline void word_put(uint64_t *word, uint64_t mask, bool value) {
    *word = value ? *word | mask : *word & ~mask;
}

static inline void bits_put(uint64_t *map, size_t first, size_t end, bool value) {
    if (first >= end)
        return;
    size_t last = (end - 1) / WORD_BITS;
    uint64_t mask = UINT64_MAX << (first % WORD_BITS);
    for (size_t word = first / WORD_BITS; word < last; word++, mask = UINT64_MAX)
        word_put(&map[word], mask, value);
    word_put(&map[last], mask & (UINT64_MAX >> (-end % WORD_BITS)), value);
}

static inline size_t bits_count(const uint64_t *map, size_t first, size_t end) {
    size_t count = 0;
    for (size_t word = first / WORD_BITS; first < end && word < words_for(end); word++)
        count += count_bits(map[word] & word_mask(word, first, end));
    return count;
}

/* The first bit in the range that equals `value`, or `end`. */
static inline size_t bits_find(const uint64_t *map, size_t first, size_t end, bool value) {
    for (size_t word = first / WORD_BITS; first < end && word < words_for(end); word++) {
        uint64_t found = (value ? map[word] : ~map[word]) & word_mask(word, first, end);
        if (found)
            return word * WORD_BITS + lowest_bit(found);
    }
    return end;
}

static inline bool bits_all(const uint64_t *map, size_t first, size_t end, bool value) {
    return bits_find(map, first, end, !value) == end;
}

/* One past the last set bit below `end`, or 0. */
static inline size_t bits_end_of_last(const uint64_t *map, size_t end) {
    for (size_t word = words_for(end); word-- > 0;) {
        uint64_t found = map[word] & word_mask(word, 0, end);
        if (found)
            return word * WORD_BITS + highest_bit(found) + 1;
    }
    return 0;
}

typedef struct BitRun {
    size_t first, end;
} BitRun;

static inline size_t run_length(BitRun run) {
    return run.end - run.first;
}

/* Advances `run`, which starts as {0, 0}, to the next run of set bits below `end`. */
static inline bool bits_next_run(const uint64_t *map, size_t end, BitRun *run) {
    run->first = bits_find(map, run->end, end, true);
    run->end = bits_find(map, run->first, end, false);
    return run->first < end;
}

#endif
