/* The physical memory of the large heap, tracked apart from where blocks are placed.
 * Everything here runs under the large heap's lock. */
#ifndef LARGE_FRAMES_H
#define LARGE_FRAMES_H

#include "base/block.h"
#include "base/os.h"
#include "large/region.h"

typedef struct Frames {
    Ranges ranges; /* each one's metadata is a Region */
    Budget *budget;
    size_t resident;
    size_t prealloc;
    bool huge_pages, move_pages;
    size_t recent_need; /* the most that blocks took at once, since the last release */
    size_t move_pause;  /* frames to fault before a move is tried again after a failure */
    uint64_t moved_bytes;
} Frames;

#define FOR_EACH_REGION(name, frames)                                                              \
    for (size_t slot = ranges_count(&(frames)->ranges); slot-- > 0;)                               \
        for (struct Region * (name) = (frames)->ranges.metadata[slot]; (name); (name) = NULL)

/* frames.c: one frame's changes of state. */

bool frames_charge(Frames *frames, size_t bytes);
void frames_refund(Frames *frames, size_t bytes);
size_t frames_cached_count(const Frames *frames);
/* What is charged here but not yet by the kernel. */
size_t frames_untouched(const Frames *frames);
/* Finds the highest cached frame. */
bool frames_find_cached(const Frames *frames, Region **found, size_t *index);
/* Makes frames absent. Returns the bytes that they were charged, which the caller must refund or
 * pass on, or SIZE_MAX if the kernel refused. */
size_t frames_empty(Frames *frames, Region *region, size_t first, size_t end);
/* The same with the refund. */
bool frames_release(Frames *frames, Region *region, size_t first, size_t end);
/* Gives up frames that hold no data, without touching them. */
void frames_retire(Frames *frames, Region *region, BitRun run);
/* Turns huge pages off for an absent or whole frame, keeping its charge. */
bool frames_split(Frames *frames, Region *region, size_t index);
bool frames_can_move(Frames *frames);
/* Moves a frame's memory and state to an absent frame. */
OsOutcome frames_move(Frames *frames, Region *from, size_t from_index, Region *to, size_t to_index);
/* Gives the frames that have mappings of their own back to the process-wide allowance. */
void frames_forget_mappings(Region *region, size_t first, size_t end);
void frames_set_huge_pages(Frames *frames, bool huge_pages);

/* backing.c: putting memory behind an occupied span. */

typedef struct BackingStyle {
    bool frugal; /* charge partly covered frames by the page */
    bool fresh;  /* take zero pages from the kernel rather than warm frames */
} BackingStyle;

typedef enum BackingResult {
    BACKING_DONE,
    BACKING_OVER_LIMIT,
    BACKING_LOST /* part of the span can never be used again */
} BackingResult;

BackingResult frames_back(Frames *frames, Span span, BackingStyle style);
/* Faults in absent frames, lowest first, until `prealloc` bytes are resident. */
bool frames_preallocate(Frames *frames);

/* release.c: giving memory back. `keep` is the resident size not to go below. */

/* The reaper breaks up a huge page that is in use only for this share of it or more. */
#define WORTH_SPLITTING_SHARE 8

size_t frames_shed_cached(Frames *frames, size_t bytes, size_t keep);
size_t frames_shed_partial(Frames *frames, size_t bytes, size_t keep);
size_t frames_shed_edges(Frames *frames, Span span, size_t keep);
/* One tick of the reaper. Returns whether some spare memory is still within the window. */
bool frames_age(Frames *frames);

typedef struct ReleaseCursor {
    size_t slot, index;
} ReleaseCursor;

/* Releases a little of what has outlived the window. Returns whether to call again. */
bool frames_release_idle(Frames *frames, ReleaseCursor *cursor);
/* Maps absent frames afresh, since releasing leaves the mappings that moves made. */
void frames_merge_mappings(Frames *frames);
/* Keeps cached frames out of a child, so that neither side pays to copy them. */
void frames_before_fork(Frames *frames);
void frames_after_fork(Frames *frames, bool in_child);

#endif
