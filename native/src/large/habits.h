/* What the program does with blocks of each size, and what follows from that for the next one.
 * Under the large heap's lock. */
#ifndef LARGE_HABITS_H
#define LARGE_HABITS_H

#include "large/region.h"
#include "large/spot.h"

/* glibc maps every block of this size anew, so programs may count on getting plain pages. */
#define ALWAYS_MAPPED_BYTES ((size_t)32 << 20)
/* Of smaller ones it unmaps only those that were made before the first was freed. */
#define FREES_WITH_RESET 64

typedef struct Habit {
    uintptr_t watched; /* a live block, or 0 */
    Spot spot;
    size_t unwatched_bytes; /* handed out since the last look */
    size_t unwritten_bytes; /* handed out while each look found nothing written */
    uint8_t frees;
    uint8_t mistakes; /* times that a block which was taken for sparse turned out written */
} Habit;

typedef struct Habits {
    Habit by_doubling[WORD_BITS];
} Habits;

/* Whether a block of this size may be left mostly unwritten. Cached frames would stay resident
 * under it for all its life. */
bool habits_expect_sparse(Habits *habits, size_t size);
/* Whether to undo what the program may set on a new block's pages, once it is freed. */
bool habits_need_reset(const Habits *habits, size_t size);
/* For a block that is about to be handed out. */
void habits_note_block(Habits *habits, const Extent *block, bool zeroed);
/* Before a block is freed or resized. */
void habits_note_end(Habits *habits, const Extent *block);

#endif
