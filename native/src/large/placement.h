/* Which addresses are blocks and which are holes. It owns and touches none of that memory. */
#ifndef LARGE_PLACEMENT_H
#define LARGE_PLACEMENT_H

#include "large/extent.h"

typedef struct Placement {
    Extent *holes;
    Extent *spare;
    size_t spare_count;
    struct ExtentChunk *chunks;
} Placement;

/* Sets aside records for one call that changes the placement; freeing needs none. */
bool placement_prepare(Placement *placement);
void placement_destroy(Placement *placement);

/* Returns the region's lowest extent, which stays the same record for the region's life. */
Extent *placement_add_region(Placement *placement, struct Region *region, uintptr_t start,
                             size_t size);
/* `hole` is all that is left of its region. */
void placement_remove_region(Placement *placement, Extent *hole);

/* The smallest hole of `size` or more, the lowest of equals, and the ones after it in turn. */
Extent *placement_best_fit(const Placement *placement, size_t size);
Extent *placement_next_fit(const Placement *placement, const Extent *hole);

/* Makes a block of part of a hole. */
Extent *placement_take(Placement *placement, Extent *hole, uintptr_t start, size_t size);
/* Makes a hole of a block, and returns it merged with its neighbours. */
Extent *placement_free(Placement *placement, Extent *block);
/* The size that a block can reach where it is. */
size_t placement_room(const Extent *block);
void placement_resize(Placement *placement, Extent *block, size_t size);

#endif
