/* Without AVX-512, oneDNN converts bfloat16 at 40 ns an element. Compilers vectorise these. */
#ifndef ONEDNN_BFLOAT16_H
#define ONEDNN_BFLOAT16_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline void bfloat16_widen(const char *restrict from, char *restrict to, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, from + i * sizeof half, sizeof half);
        uint32_t bits = (uint32_t)half << 16;
        memcpy(to + i * sizeof bits, &bits, sizeof bits);
    }
}

/* To the nearest, and ties to even. */
static inline void bfloat16_narrow(const char *restrict from, char *restrict to, size_t count) {
    enum { MAGNITUDE = 0x7fffffff, INFINITE = 0x7f800000, QUIET = 0x00400000 };
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, from + i * sizeof bits, sizeof bits);
        bool is_nan = (bits & MAGNITUDE) > INFINITE;
        uint16_t half =
            (uint16_t)((is_nan ? bits | QUIET : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        memcpy(to + i * sizeof half, &half, sizeof half);
    }
}

#endif
