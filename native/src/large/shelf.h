/* A lane's latest large blocks. One that is freed stays in place, idle, and the next request for
 * its size and tag gets it back: without the heap's lock, and while it is still in the CPU's cache.
 *
 * To the heap an idle block is a live one. Blocks get onto a shelf and off it only under the
 * heap's lock, so once the shelves are cleared they do nothing until that lock is dropped. */
#ifndef LARGE_SHELF_H
#define LARGE_SHELF_H

#include "base/block.h"
#include "base/brief_lock.h"
#include "base/checkers.h"
#include "large/extent.h"

#define SHELF_BLOCKS 8

typedef struct BlockStack {
    size_t count;
    Extent *blocks[SHELF_BLOCKS]; /* the latest last */
} BlockStack;

typedef struct Shelf {
    _Alignas(CACHE_LINE) BriefLock lock;
    atomic_size_t idle_bytes;
    uint64_t reuses; /* each is a free and an allocation that the heap has not counted yet */
    BlockStack idle, lent;
} Shelf;

static inline void stack_push(BlockStack *stack, Extent *block) {
    stack->blocks[stack->count++] = block;
}

static inline void stack_remove(BlockStack *stack, size_t index) {
    /* The top fills the gap: moving all above it costs more than their order is worth. */
    stack->blocks[index] = stack->blocks[--stack->count];
}

/* These two take the shelf's lock and no other. */

static inline bool shelf_take(Shelf *shelf, size_t size, inferpool_tag tag, BlockGrant *grant) {
    bool found = false;
    brief_lock(&shelf->lock, LOCK_SHELF);
    for (size_t i = shelf->idle.count; !found && i-- > 0;) {
        Extent *block = shelf->idle.blocks[i];
        found = block->requested == size && block->tag == tag;
        if (!found)
            continue;
        stack_remove(&shelf->idle, i);
        stack_push(&shelf->lent, block);
        bump(&shelf->idle_bytes, -size);
        shelf->reuses++;
        *grant = (BlockGrant){.start = block->start, .capacity = block->size};
        checkers_note(block->start, block->size, true);
    }
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return found;
}

static inline bool shelf_put_back(Shelf *shelf, uintptr_t address) {
    bool found = false;
    brief_lock(&shelf->lock, LOCK_SHELF);
    for (size_t i = shelf->lent.count; !found && i-- > 0;) {
        Extent *block = shelf->lent.blocks[i];
        found = block->start == address;
        if (!found)
            continue;
        stack_remove(&shelf->lent, i);
        stack_push(&shelf->idle, block);
        bump(&shelf->idle_bytes, block->requested);
        checkers_note(block->start, block->size, false);
    }
    brief_unlock(&shelf->lock, LOCK_SHELF);
    return found;
}

#endif
