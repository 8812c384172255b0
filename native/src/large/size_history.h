/* What the program does with blocks of each size, and what follows from that for the next one.
 * Under the large heap's lock. */
#ifndef LARGE_SIZE_HISTORY_H
#define LARGE_SIZE_HISTORY_H

#include "large/canary.h"
#include "large/region.h"

/* glibc maps every block of this size anew, so programs may count on getting plain pages. */
#define ALWAYS_MAPPED_BYTES ((size_t)32 << 20)
/* Of smaller ones it unmaps only those that were made before the first was freed. */
#define FREES_WITH_RESET 64

#define CANARIES_PER_BLOCK 4
#define EXACT_SIZES_SHIFT 6

typedef struct SizeRecord {
    uintptr_t watched;      /* a live block, or 0 */
    size_t unwatched_bytes; /* handed out since the last look */
    size_t unwritten_bytes; /* handed out while each look found little written */
    uint8_t mistakes;       /* times that a block which was taken for sparse turned out written */
    bool was_written;       /* the block that was looked at last */
    Canary canaries[CANARIES_PER_BLOCK];
} SizeRecord;

typedef struct SizeHistory {
    uint8_t frees[WORD_BITS]; /* by doubling */
    SizeRecord by_doubling[WORD_BITS];
    /* The layers of a cache have one size, and temporaries of a like size may come in between. */
    size_t exact_sizes[1 << EXACT_SIZES_SHIFT];
    SizeRecord by_exact_size[1 << EXACT_SIZES_SHIFT];
} SizeHistory;

/* Whether a block of this size may be left mostly unwritten. Cached frames would stay resident
 * under it for all its life. */
bool size_history_expect_sparse(SizeHistory *size_history, size_t size);
/* Whether the latest block of about this size turned out written all over. */
bool size_history_expect_dense(const SizeHistory *size_history, size_t size);
/* Whether to undo what the program may have set on a block's pages, as it comes and goes. */
bool size_history_need_reset(const SizeHistory *size_history, size_t size);
/* For a block that is about to be handed out. */
void size_history_note_block(SizeHistory *size_history, const Extent *block, bool zeroed);
/* Before a block is freed or resized. */
void size_history_note_end(SizeHistory *size_history, const Extent *block);

#endif
