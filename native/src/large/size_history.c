#include "large/size_history.h"

#define LOOK_EVERY_BYTES ((size_t)8 << 20)
/* A size counts as sparse once this much of it has been left unwritten. An operator may allocate a
 * few outputs before it writes any, so each wrong guess doubles the figure. */
#define FIRST_TOLERANCE_BYTES ((size_t)16 << 20)
#define MOST_MISTAKES 16

static size_t slot_of(size_t size) {
    return size * UINT64_C(0x9e3779b97f4a7c15) >> (WORD_BITS - EXACT_SIZES_SHIFT);
}

/* A block's four canaries lie in its four quarters. */
static Canary nth_canary(uintptr_t start, size_t size, size_t nth) {
    size_t part = size / CANARIES_PER_BLOCK & ~(machine.page - 1);
    return part ? canary_within(start + nth * part, part) : canary_within(start, size);
}

/* One canary may seem unwritten, since zeros written to fresh pages change nothing. */
static bool is_written(const SizeRecord *record) {
    size_t misses = 0;
    for (size_t nth = 0; nth < CANARIES_PER_BLOCK && misses < 2; nth++)
        misses += !canary_is_written(record->canaries[nth]);
    return misses < 2;
}

static bool looks_sparse(const SizeRecord *record) {
    return record->unwritten_bytes >= FIRST_TOLERANCE_BYTES << record->mistakes;
}

static void clear_suspicion(SizeRecord *record, bool written) {
    record->mistakes += written && looks_sparse(record) && record->mistakes < MOST_MISTAKES;
    record->unwritten_bytes = 0;
}

static bool check_sparse(SizeRecord *record) {
    if (record->watched && record->unwatched_bytes >= LOOK_EVERY_BYTES) {
        record->was_written = is_written(record);
        if (record->was_written)
            clear_suspicion(record, true);
        else
            record->unwritten_bytes += record->unwatched_bytes;
        record->watched = 0;
    }
    return looks_sparse(record);
}

bool size_history_expect_sparse(SizeHistory *size_history, size_t size) {
    size_t doubling = highest_bit(size), slot = slot_of(size);
    if (size_history->exact_sizes[slot] != size) {
        size_history->exact_sizes[slot] = size;
        size_history->by_exact_size[slot] = (SizeRecord){0};
    }
    bool is_sparse = check_sparse(&size_history->by_doubling[doubling]);
    is_sparse |= check_sparse(&size_history->by_exact_size[slot]);
    /* One huge block could take the whole cache and never write it, so above 64 MiB the first of
     * each doubling gets fresh pages. */
    return is_sparse || (size > 2 * ALWAYS_MAPPED_BYTES && !size_history->frees[doubling]);
}

bool size_history_expect_dense(const SizeHistory *size_history, size_t size) {
    return size_history->by_doubling[highest_bit(size)].was_written;
}

bool size_history_need_reset(const SizeHistory *size_history, size_t size) {
    return size >= ALWAYS_MAPPED_BYTES || size_history->frees[highest_bit(size)] < FREES_WITH_RESET;
}

static void note_block(SizeRecord *record, const Extent *block, bool zeroed) {
    record->unwatched_bytes += block->size;
    if (record->watched || record->unwatched_bytes < LOOK_EVERY_BYTES)
        return;
    record->watched = block->start;
    record->unwatched_bytes = block->size;
    for (size_t nth = 0; nth < CANARIES_PER_BLOCK; nth++) {
        Canary *canary = &record->canaries[nth];
        *canary = nth_canary(block->start, block->size, nth);
        size_t frame = span_frames((Span){block->region, canary->start, 1}).first;
        if (!zeroed && !bit_get(block->region->pristine, frame))
            canary_write(canary);
    }
}

void size_history_note_block(SizeHistory *size_history, const Extent *block, bool zeroed) {
    note_block(&size_history->by_doubling[highest_bit(block->size)], block, zeroed);
    note_block(&size_history->by_exact_size[slot_of(block->size)], block, zeroed);
}

static void note_end(SizeRecord *record, const Extent *block) {
    if (record->watched != block->start)
        return;
    if (looks_sparse(record) || block->size >= ALWAYS_MAPPED_BYTES)
        record->was_written = is_written(record);
    clear_suspicion(record, record->was_written);
    record->watched = 0;
    record->unwatched_bytes = 0;
}

void size_history_note_end(SizeHistory *size_history, const Extent *block) {
    size_t doubling = highest_bit(block->size);
    size_history->frees[doubling] += size_history->frees[doubling] < FREES_WITH_RESET;
    note_end(&size_history->by_doubling[doubling], block);
    note_end(&size_history->by_exact_size[slot_of(block->size)], block);
}
