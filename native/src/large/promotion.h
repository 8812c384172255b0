/* Huge pages for a block that is larger than their trial allows (see huge.c). The release thread
 * looks at the block's start for a short while. Once that is written all over, the rest gets huge
 * pages, before the program has reached most of it. That an operator asked for the block proves
 * nothing: attention over a long KV buffer leaves most of its scores unwritten.
 * Under the large heap's locks. */
#ifndef LARGE_PROMOTION_H
#define LARGE_PROMOTION_H

#include "large/frames.h"

typedef struct Promotion {
    const Extent *block;    /* the latest that was given small pages */
    size_t first_fresh;     /* the first of its frames that came new from the kernel */
    atomic_uint looks_left; /* 0 if there is no such block */
} Promotion;

/* Call once a new block has its frames. */
void promotion_consider(Promotion *promotion, const Frames *frames, const Extent *block);
void promotion_look(Promotion *promotion, const Frames *frames);

/* Call before a block is freed or resized. */
static inline void promotion_note_end(Promotion *promotion, const Extent *block) {
    if (promotion->block == block)
        atomic_store_explicit(&promotion->looks_left, 0, memory_order_relaxed);
}

/* Needs no lock. */
static inline bool promotion_is_pending(const Promotion *promotion) {
    return atomic_load_explicit(&promotion->looks_left, memory_order_relaxed);
}

#endif
