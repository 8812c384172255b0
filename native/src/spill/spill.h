/* A pool's blocks that did not fit under its limit, and are each a file instead. They are no part
 * of its live or resident bytes. Call with no lock held, unless noted. */
#ifndef SPILL_SPILL_H
#define SPILL_SPILL_H

#include "base/block.h"
#include "base/stats_page.h"
#include "settings/settings.h"

typedef struct SpillTable SpillTable;

typedef struct Spill {
    atomic_bool is_on;
    atomic_size_t limit;
    atomic_size_t slots_used;  /* 0 while there is no block */
    atomic_size_t bytes, live; /* on disk, and as asked for */
    _Atomic uint64_t allocations, frees;
    _Atomic(PageCounter *) shown; /* a stats page's copy of `bytes`, or NULL */
    SpillTable *table;            /* made for the first block */
    /* Changed during a pause, and read only by a thread at work. */
    char folder[sizeof((Settings){0}.spill)];
} Spill;

/* INFERPOOL_ERROR_CONFIG if the settings name a folder that cannot be used. */
inferpool_status spill_check(const Settings *settings);
void spill_configure(Spill *spill, const Settings *settings);
void spill_destroy(Spill *spill);

typedef struct SpillFailure {
    char text[128];
} SpillFailure;

/* The block is zeroed. It has room for `wanted` bytes if the limit allows that. */
bool spill_allocate(Spill *spill, const BlockSpec *spec, size_t wanted, NewBlock *made,
                    SpillFailure *failure);
/* These two return whether a block started at `address`. `size` is within its capacity. */
bool spill_resize(Spill *spill, uintptr_t address, size_t size);
bool spill_free(Spill *spill, uintptr_t address);

/* Finds the block that holds `address`, and takes no lock. `block` may be NULL, and is reliable
 * only for a block that nobody frees meanwhile. */
OFF_THE_WARM_PATH bool spill_find(const Spill *spill, uintptr_t address, BlockInfo *block);

static inline bool spill_owns(const Spill *spill, uintptr_t address) {
    return peek(&spill->slots_used) && spill_find(spill, address, NULL);
}

/* Waits until no thread is changing any pool's spilled blocks, and holds up those that want to. A
 * fork does so around the next two calls. */
void spill_pause(void);
void spill_resume(void);
/* A child would share the files' pages with its parent, so it gets a copy of each file. */
void spill_before_fork(Spill *spill);
void spill_after_fork(Spill *spill, bool in_child);

#endif
