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

#define HABIT_SPOTS 4
#define EXACT_SIZES_SHIFT 6

typedef struct Habit {
    uintptr_t watched;      /* a live block, or 0 */
    size_t unwatched_bytes; /* handed out since the last look */
    size_t unwritten_bytes; /* handed out while each look found little written */
    uint8_t mistakes;       /* times that a block which was taken for sparse turned out written */
    bool was_written;       /* the block that was looked at last */
    Spot spots[HABIT_SPOTS];
} Habit;

typedef struct Habits {
    uint8_t frees[WORD_BITS]; /* by doubling */
    Habit by_doubling[WORD_BITS];
    /* The layers of a cache have one size, and temporaries of a like size may come in between. */
    size_t exact_sizes[1 << EXACT_SIZES_SHIFT];
    Habit by_exact_size[1 << EXACT_SIZES_SHIFT];
} Habits;

/* Whether a block of this size may be left mostly unwritten. Cached frames would stay resident
 * under it for all its life. */
bool habits_expect_sparse(Habits *habits, size_t size);
/* Whether the latest block of about this size turned out written all over. */
bool habits_expect_dense(const Habits *habits, size_t size);
/* Whether to undo what the program may have set on a block's pages, as it comes and goes. */
bool habits_need_reset(const Habits *habits, size_t size);
/* For a block that is about to be handed out. */
void habits_note_block(Habits *habits, const Extent *block, bool zeroed);
/* Before a block is freed or resized. */
void habits_note_end(Habits *habits, const Extent *block);

#endif
