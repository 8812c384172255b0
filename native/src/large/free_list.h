/* A shard's freed large blocks. They stay in place, idle, and the next allocation of as many pages
 * gets one back: without the heap's locks, and while it is still in the CPU's cache.
 * A looser fit would cost memory, and speed up only a loop that does nothing but allocate.
 *
 * The heap counts an idle block as live. A free list is opened only under the heap's lock, so one
 * that has been cleared accepts nothing until that lock is dropped. */
#ifndef LARGE_FREE_LIST_H
#define LARGE_FREE_LIST_H

#include "base/bits.h"
#include "base/block.h"
#include "base/brief_lock.h"
#include "base/checkers.h"
#include "base/machine.h"
#include "base/shard.h"
#include "large/extent.h"

#define FREE_LIST_BLOCKS 64
/* Idle blocks are sorted into bins, eight to each doubling. The last has all the largest. */
#define BIN_SHIFT 3
#define FREE_LIST_BINS WORD_BITS

typedef struct FreeList {
    _Alignas(CACHE_LINE) BriefLock lock;
    uint16_t ticks, forks;     /* copies of the heap's, which do not change while it is open */
    atomic_size_t freed_bytes; /* freed here, but still counted as live by the heap */
    size_t largest;            /* the largest block that it accepts; 0 while it is closed */
    size_t count;              /* of the idle blocks */
    uint64_t filled_bins;
    uint64_t allocations, frees; /* these and `live_by_tag` are not yet in the heap's counters */
    uint64_t live_by_tag[MAX_TAGS];
    Extent *bins[FREE_LIST_BINS]; /* the latest first */
} FreeList;

/* A block's list mark says which shard's free list it goes back to. A live block's mark is odd, so
 * it cannot be mistaken for the pointer that a hole keeps in the same field. An idle block's is
 * even. */
static inline size_t live_list_mark(size_t shard_index) {
    return 2 * shard_index + 3;
}

static inline size_t shard_of_list_mark(size_t list_mark) {
    return list_mark / 2 - 1;
}

static inline bool is_idle_list_mark(size_t list_mark) {
    return list_mark != NO_LIST_MARK && list_mark % 2 == 0;
}

static inline size_t bin_of(size_t capacity) {
    size_t doubling = highest_bit(capacity);
    size_t within = (capacity >> (doubling - BIN_SHIFT)) - (1 << BIN_SHIFT);
    return smaller(((doubling - LARGE_SHIFT) << BIN_SHIFT) + within, FREE_LIST_BINS - 1);
}

/* Under the free list's lock. */

/* Takes off an idle block for an allocation of LARGE_MIN or more, or returns NULL. */
static inline Extent *free_list_pop(FreeList *list, size_t size, inferpool_tag tag) {
    size_t capacity = round_up(size, machine.page);
    size_t bin = bin_of(capacity);
    Extent **link = &list->bins[bin];
    while (*link && (*link)->size != capacity)
        link = &(*link)->next_idle;
    Extent *block = *link;
    if (!block)
        return NULL;
    *link = block->next_idle;
    list->filled_bins ^= (uint64_t)!list->bins[bin] << bin;
    list->count--;
    block->asked_size = size;
    block->tag = (uint8_t)tag;
    bump(&block->list_mark, 1);
    atomic_store_explicit(&block->start_tick, list->ticks, memory_order_relaxed);
    list->allocations++;
    list->live_by_tag[tag] += size;
    checkers_note(block->start, block->size, true);
    return block;
}

/* These two take the free list's lock and no other. */

static inline Extent *free_list_take(FreeList *list, size_t size, inferpool_tag tag) {
    brief_lock(&list->lock, LOCK_FREE_LIST);
    Extent *block = size <= peek(&list->freed_bytes) ? free_list_pop(list, size, tag) : NULL;
    if (block)
        bump(&list->freed_bytes, -size);
    brief_unlock(&list->lock, LOCK_FREE_LIST);
    return block;
}

/* Leaves a block idle on its shard's free list, or returns false. After a bad free `block` may be
 * any extent, so nothing in it is trusted until its mark has been checked under the lock. */
static inline bool free_list_put_back(FreeList *free_lists, Extent *block, uintptr_t address) {
    size_t list_mark = peek(&block->list_mark);
    if (list_mark % 2 == 0)
        return false;
    FreeList *list = &free_lists[shard_of_list_mark(list_mark)];
    brief_lock(&list->lock, LOCK_FREE_LIST);
    bool accepted = list->largest && peek(&block->list_mark) == list_mark &&
                    block->start == address && list->count < FREE_LIST_BLOCKS &&
                    block->size <= list->largest && block->forks == list->forks &&
                    !has_lived_long(block, list->ticks);
    if (accepted) {
        bump(&list->freed_bytes, block->asked_size);
        list->live_by_tag[block->tag] -= block->asked_size;
        list->frees++;
        size_t bin = bin_of(block->size);
        block->next_idle = list->bins[bin];
        list->bins[bin] = block;
        list->filled_bins |= UINT64_C(1) << bin;
        list->count++;
        bump(&block->list_mark, -1);
        checkers_note(address, block->size, false);
    }
    brief_unlock(&list->lock, LOCK_FREE_LIST);
    return accepted;
}

#endif
