/* A slab: equal slots for small blocks, with all of its records kept elsewhere. */
#ifndef SMALL_SLAB_H
#define SMALL_SLAB_H

#include "base/bits.h"
#include "base/block.h"
#include "base/machine.h"
#include "budget/budget.h"

#define SLAB_SHIFT 18
#define SLAB_SIZE ((size_t)1 << SLAB_SHIFT)
#define MAX_SLOTS (SLAB_SIZE / MIN_ALIGNMENT)
/* Steps of 64 bytes up to 512, then four sizes to each doubling, up to LARGE_MIN. */
#define EVEN_CLASSES 8
#define EVEN_SHIFT 9
#define CLASS_COUNT (EVEN_CLASSES + 4 * (LARGE_SHIFT - EVEN_SHIFT))

_Static_assert(MAX_SLOTS / WORD_BITS <= WORD_BITS, "one word tells which words have a free slot");
_Static_assert(SLAB_SIZE / 4096 <= WORD_BITS, "one word has a bit for each page");
_Static_assert(LARGE_MIN - 1 <= UINT16_MAX && MAX_TAGS <= 256, "a SlotRecord holds them");

#define MOST_IDLE_SLOTS 32

typedef enum SlotState { SLOT_UNUSED, SLOT_LIVE, SLOT_GUARDED } SlotState;

typedef struct SlotRecord {
    _Alignas(uint32_t) uint16_t size;
    uint8_t tag;
    uint8_t state; /* a SlotState */
} SlotRecord;

#define RECORD_BYTES (MAX_SLOTS * sizeof(SlotRecord))

typedef struct Slab {
    /* NULL while the depot has it. It changes only under the lock of the shard concerned. */
    _Alignas(CACHE_LINE) _Atomic(struct Shard *) owner;
    uintptr_t start;
    SlotRecord *records;
    uint64_t backed;          /* pages that are charged */
    uint64_t words_with_free; /* which words of `free` are not zero */
    uint32_t slot_size, reciprocal, slot_count, live;
    uint8_t size_class, idle_ticks;
    uint8_t most_idle; /* blocks of its size that a shard keeps for reuse */
    struct Slab *previous, *next;
    uint64_t free[MAX_SLOTS / WORD_BITS];
} Slab;

/* For 1 to LARGE_MIN bytes. */
static inline size_t size_class_of(size_t size) {
    if (__builtin_expect(size <= (size_t)1 << EVEN_SHIFT, true))
        return (size - 1) / MIN_ALIGNMENT;
    size_t doubling = highest_bit(size - 1);
    return EVEN_CLASSES + 4 * (doubling - EVEN_SHIFT) + (((size - 1) >> (doubling - 2)) & 3);
}

static inline size_t size_of_class(size_t size_class) {
    if (size_class < EVEN_CLASSES)
        return (size_class + 1) * MIN_ALIGNMENT;
    size_t step = size_class - EVEN_CLASSES;
    return (5 + step % 4) << (EVEN_SHIFT - 2 + step / 4);
}

static inline size_t slab_first_free(const Slab *slab) {
    size_t word = lowest_bit(slab->words_with_free);
    return word * WORD_BITS + lowest_bit(slab->free[word]);
}

static inline void slab_set_free(Slab *slab, size_t slot, bool is_free) {
    bit_put(slab->free, slot, is_free);
    bit_put(&slab->words_with_free, slot / WORD_BITS, slab->free[slot / WORD_BITS] != 0);
    slab->live += is_free ? -1 : 1;
    slab->idle_ticks = 0;
}

/* The slot that an address of the slab lies in, or one at or past `slot_count`. */
static inline size_t slab_slot_at(const Slab *slab, uintptr_t address) {
    return (size_t)((address - slab->start) / MIN_ALIGNMENT * slab->reciprocal >> 31);
}

static inline uintptr_t slab_slot_start(const Slab *slab, size_t slot) {
    return slab->start + slot * slab->slot_size;
}

static inline uint64_t slab_slot_pages(const Slab *slab, size_t slot) {
    size_t offset = slot * slab->slot_size;
    return word_mask(0, offset >> machine.page_shift,
                     ((offset + slab->slot_size - 1) >> machine.page_shift) + 1);
}

static inline size_t bytes_of_pages(uint64_t pages) {
    return count_bits(pages) << machine.page_shift;
}

/* Divides an empty slab anew. Its pages stay as they are. */
void slab_format(Slab *slab, size_t size_class);
uint64_t slab_used_pages(const Slab *slab);

static inline uint64_t slab_spare_pages(const Slab *slab) {
    return slab->backed & ~slab_used_pages(slab);
}

/* Has the kernel take these pages, and returns those that it took. Needs no lock. */
uint64_t slab_discard(const Slab *slab, uint64_t pages);
/* Has the kernel take the pages that hold an empty slab's records. Needs no lock. */
void slab_discard_records(const Slab *slab);
/* Refunds pages that have been discarded, and returns how many bytes. */
size_t slab_refund(Slab *slab, Budget *budget, uint64_t pages);
/* Discards and refunds the pages under no block. */
size_t slab_release_spare(Slab *slab, Budget *budget);

void slab_push(Slab **list, Slab *added);
void slab_unlink(Slab **list, Slab *removed);

#endif
