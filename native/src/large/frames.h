/* The physical memory of the large heap, tracked apart from where blocks are placed.
 * Everything here runs under the large heap's locks. */
#ifndef LARGE_FRAMES_H
#define LARGE_FRAMES_H

#include "base/block.h"
#include "base/os.h"
#include "budget/budget.h"
#include "large/locks.h"
#include "large/region.h"

typedef struct Frames {
    /* The heap's addresses. Each range's metadata is a Region. Every free reads this, so it shares
     * no cache line with a lock. */
    Ranges ranges;
    LargeLocks locks;
    Budget *budget;
    size_t resident;
    size_t high_water; /* of `resident`, since the release thread last gave memory back */
    atomic_size_t growth_to_check; /* what has raised that mark: see frames_evict_for_unwritten */
    size_t prealloc;
    bool huge_pages, move_pages;
    bool always_huge;     /* for every frame that is not split */
    size_t confirm_pause; /* calls to skip before unconfirmed huge pages are checked again */
    size_t move_pause;    /* frames to fault before a move is tried again after a failure */
    uint64_t moved_bytes;
} Frames;

#define FOR_EACH_REGION(name, frames)                                                              \
    for (size_t slot = ranges_count(&(frames)->ranges); slot-- > 0;)                               \
        for (struct Region * (name) = (frames)->ranges.metadata[slot]; (name); (name) = NULL)

bool frames_charge(Frames *frames, Credit *credit, size_t bytes);
void frames_refund(Frames *frames, size_t bytes);
size_t frames_cached_count(const Frames *frames);
/* Finds the highest cached frame. */
bool frames_find_cached(const Frames *frames, Region **found, size_t *index);
/* Has the kernel take pages that hold no data, and changes no frame's state. */
bool frames_discard(Frames *frames, AddressRun unused);
/* Makes frames absent. Returns the bytes that they were charged, or 0 if the kernel refused. */
size_t frames_release(Frames *frames, Region *region, size_t first, size_t end);
/* Gives up frames that hold no data, without touching them. */
void frames_retire(Frames *frames, Region *region, BitRun run);
/* Turns huge pages off for an absent or whole frame, keeping its charge. */
bool frames_split(Frames *frames, Region *region, size_t index);
bool frames_can_move(Frames *frames);
/* Moves pages that lie in one mapping, and changes no frame's state. */
OsOutcome frames_move_pages(Frames *frames, uintptr_t from, AddressRun to);
/* Records that these pages of a frame have become a mapping of their own. */
void frames_note_boundaries(Region *region, size_t index, BitRun pages);
/* Moves the memory and state of a frame with no boundaries to an absent frame. */
OsOutcome frames_move(Frames *frames, Region *from, size_t from_index, Region *to, size_t to_index);
/* Like frames_move, but by copying, for a frame that a block covers. It cannot fail. */
void frames_copy(Frames *frames, Region *from, size_t from_index, Region *to, size_t to_index);
/* Gives the frames that have mappings of their own back to the process-wide allowance. */
void frames_forget_mappings(Region *region, size_t first, size_t end);
/* Whether the process has mappings to spare for huge pages and for boundaries. */
bool frames_can_add_mappings(void);
void frames_advise(const Frames *frames, Region *region, BitRun run, bool huge);
void frames_set_huge_pages(Frames *frames, bool huge_pages, bool always);

#endif
