/* Giving the large heap's memory back, under its locks. `keep` is the resident size not to go
 * below. */
#ifndef LARGE_RELEASE_H
#define LARGE_RELEASE_H

#include "large/frames.h"

/* Background releases take this many frames in one hold of the locks. */
#define FRAMES_PER_STEP 8

size_t frames_evict_cached(Frames *frames, size_t bytes, size_t keep);
size_t frames_evict_partial(Frames *frames, size_t bytes, size_t keep);
size_t frames_evict_edges(Frames *frames, Span span, size_t keep);
/* Evicts as much cache as live blocks have fresh frames that are still unwritten. Those add to the
 * process as they are written, and the cache must not stay on top of that. Only growth to a new
 * high is considered, so a workload that repeats keeps its cache from the second round on. */
void frames_evict_for_unwritten(Frames *frames);
/* One tick of the release thread. Returns whether some spare memory is still within the window. */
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
