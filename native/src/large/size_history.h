/* Whether the program writes blocks of each size densely or sparsely, learned by watching a sample
 * of them. That decides whether the next one gets cached frames and huge pages. Under the large
 * heap's lock. */
#ifndef LARGE_SIZE_HISTORY_H
#define LARGE_SIZE_HISTORY_H

#include "large/canary.h"
#include "large/region.h"

/* glibc gives every block of this size a mapping of its own, so programs may count on its pages
 * having no protection, locks or advice left from an earlier block. */
#define ALWAYS_MAPPED_BYTES ((size_t)32 << 20)
/* glibc unmaps smaller blocks only until the first such block is freed. So the pool resets the
 * pages of the first 64 of each doubling. */
#define FREES_WITH_RESET 64

#define CANARIES_PER_BLOCK 4
#define EXACT_SIZES_SHIFT 6

typedef struct SizeRecord {
    uintptr_t watched;      /* the live block that has the canaries, or 0 */
    size_t unwatched_bytes; /* handed out since the last look */
    size_t unwritten_bytes; /* handed out while each look found little written */
    uint8_t mistakes;       /* times that a block which was taken for sparse turned out written */
    bool was_written;       /* true if the latest watched block was written */
    Canary canaries[CANARIES_PER_BLOCK];
} SizeRecord;

typedef struct SizeHistory {
    uint8_t frees[WORD_BITS]; /* by doubling */
    SizeRecord by_doubling[WORD_BITS];
    /* A KV cache's sparse layers all have one size, and dense temporaries of a similar size may
     * come in between. So exact sizes are tracked too. */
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
/* Call before a block is handed out. It may become the one that is watched. */
void size_history_note_block(SizeHistory *size_history, const Extent *block, bool zeroed);
/* Before a block is freed or resized. */
void size_history_note_end(SizeHistory *size_history, const Extent *block);

#endif
