#include "large/placement.h"

#include "base/os.h"
#include "large/hole_tree.h"

#define EXTENTS_PER_CHUNK 255
/* Taking from the middle of a hole makes three extents of one. One more always stays, so that a
 * growth which fails can be undone. */
#define EXTENTS_PER_CHANGE 3

typedef struct ExtentChunk {
    struct ExtentChunk *next;
    Extent extents[EXTENTS_PER_CHUNK];
} ExtentChunk;

static void recycle(Placement *placement, Extent *record) {
    record->above = placement->spare;
    placement->spare = record;
    placement->spare_count++;
}

static Extent *take_spare(Placement *placement) {
    Extent *record = placement->spare;
    placement->spare = record->above;
    placement->spare_count--;
    return record;
}

bool placement_prepare(Placement *placement) {
    if (placement->spare_count >= EXTENTS_PER_CHANGE)
        return true;
    ExtentChunk *chunk = os_map(sizeof *chunk);
    if (!chunk)
        return false;
    chunk->next = placement->chunks;
    placement->chunks = chunk;
    for (size_t i = 0; i < EXTENTS_PER_CHUNK; i++)
        recycle(placement, &chunk->extents[i]);
    return true;
}

void placement_destroy(Placement *placement) {
    while (placement->chunks) {
        ExtentChunk *chunk = placement->chunks;
        placement->chunks = chunk->next;
        os_unmap((uintptr_t)chunk, sizeof *chunk);
    }
}

static bool is_hole(const Extent *neighbour) {
    return neighbour && neighbour->state == EXTENT_HOLE;
}

/* Cuts `lower` to `size` and returns the rest. Neither is in the tree. */
static Extent *split(Placement *placement, Extent *lower, size_t size) {
    Extent *upper = take_spare(placement);
    *upper = (Extent){.start = lower->start + size,
                      .size = lower->size - size,
                      .below = lower,
                      .above = lower->above,
                      .region = lower->region,
                      .state = EXTENT_HOLE};
    if (upper->above)
        upper->above->below = upper;
    lower->above = upper;
    lower->size = size;
    return upper;
}

static void absorb_above(Placement *placement, Extent *lower) {
    Extent *upper = lower->above;
    lower->size += upper->size;
    lower->above = upper->above;
    if (lower->above)
        lower->above->below = lower;
    recycle(placement, upper);
}

static void absorb_hole_above(Placement *placement, Extent *lower) {
    if (!is_hole(lower->above))
        return;
    hole_tree_remove(&placement->holes, lower->above);
    absorb_above(placement, lower);
}

static void cut_to(Placement *placement, Extent *block, size_t size) {
    if (block->size > size)
        hole_tree_insert(&placement->holes, split(placement, block, size));
}

Extent *placement_add_region(Placement *placement, struct Region *region, uintptr_t start,
                             size_t size) {
    Extent *hole = take_spare(placement);
    *hole = (Extent){.start = start, .size = size, .region = region, .state = EXTENT_HOLE};
    hole_tree_insert(&placement->holes, hole);
    return hole;
}

void placement_remove_region(Placement *placement, Extent *hole) {
    hole_tree_remove(&placement->holes, hole);
    recycle(placement, hole);
}

Extent *placement_best_fit(const Placement *placement, size_t size) {
    return hole_tree_ceiling(placement->holes, size, 0);
}

Extent *placement_next_fit(const Placement *placement, const Extent *hole) {
    return hole_tree_ceiling(placement->holes, hole->size, hole->start + 1);
}

Extent *placement_take(Placement *placement, Extent *hole, uintptr_t start, size_t size) {
    hole_tree_remove(&placement->holes, hole);
    Extent *block = hole;
    if (start > hole->start) {
        block = split(placement, hole, start - hole->start);
        hole_tree_insert(&placement->holes, hole);
    }
    block->state = EXTENT_BLOCK;
    block->list_mark = NO_LIST_MARK;
    cut_to(placement, block, size);
    return block;
}

Extent *placement_free(Placement *placement, Extent *block) {
    Extent *hole = block;
    hole->state = EXTENT_HOLE;
    absorb_hole_above(placement, hole);
    if (is_hole(hole->below)) {
        hole = hole->below;
        hole_tree_remove(&placement->holes, hole);
        absorb_above(placement, hole);
    }
    hole_tree_insert(&placement->holes, hole);
    return hole;
}

size_t placement_room(const Extent *block) {
    return block->size + (is_hole(block->above) ? block->above->size : 0);
}

void placement_resize(Placement *placement, Extent *block, size_t size) {
    absorb_hole_above(placement, block);
    cut_to(placement, block, size);
}
