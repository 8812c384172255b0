/* A lane's freed large blocks. They stay in place, idle, and the next request that one fits gets
 * it back: without the heap's locks, and while it is still in the CPU's cache.
 *
 * To the heap an idle block is a live one. A shelf is opened only under the heap's lock, so one
 * that has been cleared does nothing until that lock is dropped. */
#ifndef LARGE_SHELF_H
#define LARGE_SHELF_H

#include "base/bits.h"
#include "base/block.h"
#include "base/brief_lock.h"
#include "base/checkers.h"
#include "base/lane.h"
#include "base/machine.h"
#include "large/extent.h"

#define SHELF_BLOCKS 64
/* Idle blocks are sorted into bins, eight to each doubling. The last has all the largest. */
#define BIN_SHIFT 3
#define SHELF_BINS WORD_BITS

typedef struct Shelf {
    _Alignas(CACHE_LINE) BriefLock lock;
    uint16_t ticks, forks;     /* the heap's, which stand while the shelf is open */
    atomic_size_t freed_bytes; /* that the heap still counts as live, and reuse draws on */
    size_t largest;            /* block that it takes back; 0 while it is closed */
    size_t count;    /* of the idle blocks */
    uint64_t filled_bins;
    uint64_t allocations, frees; /* these and the next: changes that the heap has yet to count */
    uint64_t live_by_tag[MAX_TAGS];
    Extent *bins[SHELF_BINS]; /* the latest first */
} Shelf;

/* A ticket says which lane a block goes back to. That of a live block is odd, and so cannot be
 * mistaken for the pointer that a hole has in its place. */
static inline size_t live_ticket(size_t lane) {
    return 2 * lane + 3;
}

static inline size_t lane_of_ticket(size_t ticket) {
    return ticket / 2 - 1;
}

static inline bool is_idle_ticket(size_t ticket) {
    return ticket != NO_TICKET && ticket % 2 == 0;
}

static inline size_t bin_of(size_t capacity) {
    size_t doubling = highest_bit(capacity);
    size_t within = (capacity >> (doubling - BIN_SHIFT)) - (1 << BIN_SHIFT);
    return smaller(((doubling - LARGE_SHIFT) << BIN_SHIFT) + within, SHELF_BINS - 1);
}

/* Under the shelf's lock. */

/* Takes an idle block off the shelf for a request of LARGE_MIN or more, or returns NULL. */
static inline Extent *shelf_lend(Shelf *shelf, size_t size, inferpool_tag tag) {
    size_t capacity = round_up(size, machine.page);
    size_t bin = bin_of(capacity);
    Extent **link = &shelf->bins[bin];
    while (*link && (*link)->size != capacity)
        link = &(*link)->next_idle;
    Extent *block = *link;
    if (!block)
        return NULL;
    *link = block->next_idle;
    shelf->filled_bins ^= (uint64_t)!shelf->bins[bin] << bin;
    shelf->count--;
    block->requested = size;
    block->tag = (uint8_t)tag;
    bump(&block->ticket, 1);
    atomic_store_explicit(&block->born, shelf->ticks, memory_order_relaxed);
    shelf->allocations++;
    shelf->live_by_tag[tag] += size;
    checkers_note(block->start, block->size, true);
    return block;
}

/* These two take the shelf's lock and no other. */

static inline Extent *shelf_take(Shelf *shelf, size_t size, inferpool_tag tag) {
    brief_lock(&shelf->lock, LOCK_SHELF);
    Extent *block = size <= peek(&shelf->freed_bytes) ? shelf_lend(shelf, size, tag) : NULL;
    if (block)
        bump(&shelf->freed_bytes, -size);
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return block;
}

/* Onto the shelf that it came from. `block` may be any record, until its ticket is found good. */
static inline bool shelf_put_back(Shelf *shelves, Extent *block, uintptr_t address) {
    size_t ticket = peek(&block->ticket);
    if (ticket % 2 == 0)
        return false;
    Shelf *shelf = &shelves[lane_of_ticket(ticket)];
    brief_lock(&shelf->lock, LOCK_SHELF);
    bool accepted = shelf->largest && peek(&block->ticket) == ticket && block->start == address &&
                    shelf->count < SHELF_BLOCKS && block->size <= shelf->largest &&
                    block->forks == shelf->forks && !has_lived_long(block, shelf->ticks);
    if (accepted) {
        bump(&shelf->freed_bytes, block->requested);
        shelf->live_by_tag[block->tag] -= block->requested;
        shelf->frees++;
        size_t bin = bin_of(block->size);
        block->next_idle = shelf->bins[bin];
        shelf->bins[bin] = block;
        shelf->filled_bins |= UINT64_C(1) << bin;
        shelf->count++;
        bump(&block->ticket, -1);
        checkers_note(address, block->size, false);
    }
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return accepted;
}

#endif
