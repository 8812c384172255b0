/* Placement alone, on addresses with no memory behind them, against a search of every hole. */
#include "harness.h"
#include "large/hole_tree.h"
#include "large/placement.h"
#include "small/slab.h"

#define BLOCKS 600

static const Extent *best_by_search(const Extent *lowest, size_t size, size_t *holes) {
    const Extent *best = NULL;
    for (const Extent *each = lowest; each; each = each->above) {
        if (each->state != EXTENT_HOLE)
            continue;
        EXPECT(!each->above || each->above->state != EXTENT_HOLE);
        ++*holes;
        if (each->size >= size && (!best || each->size < best->size))
            best = each;
    }
    return best;
}

static void best_fit_takes_the_smallest_hole_and_the_lowest_of_equals(void) {
    Placement placement = {0};
    EXPECT(placement_prepare(&placement));
    Extent *lowest = placement_add_region(&placement, NULL, 1000, GIB), *blocks[BLOCKS] = {0};
    uint64_t random = 1;
    for (int step = 0; step < 20000; step++) {
        Extent **block = &blocks[next_random(&random) % BLOCKS];
        if (*block) {
            placement_free(&placement, *block);
            *block = NULL;
            continue;
        }
        size_t size = next_random(&random) % 40 + 1, holes = 0, holes_in_tree = 0;
        Extent *hole = placement_best_fit(&placement, size);
        EXPECT(hole && hole == best_by_search(lowest, size, &holes));
        EXPECT_OK(hole_tree_check(placement.holes, &holes_in_tree));
        EXPECT(holes == holes_in_tree && placement_prepare(&placement));
        *block = placement_take(&placement, hole, hole->start, size);
        EXPECT((*block)->size == size);
    }
    for (size_t i = 0; i < BLOCKS; i++)
        if (blocks[i])
            placement_free(&placement, blocks[i]);
    EXPECT(lowest->size == GIB && !lowest->above);
    placement_destroy(&placement);
}

static size_t depth_of(const Extent *node) {
    return node ? 1 + larger(depth_of(node->left), depth_of(node->right)) : 0;
}

static void the_tree_stays_shallow_when_holes_come_in_order(void) {
    enum { HOLES = 100000 };
    Extent *holes = calloc(HOLES, sizeof *holes), *root = NULL;
    EXPECT(holes);
    for (size_t i = 0; i < HOLES; i++) {
        holes[i] = (Extent){.start = 2 * i, .size = 1};
        hole_tree_insert(&root, &holes[i]);
    }
    EXPECT(depth_of(root) < 4 * highest_bit(HOLES));
    free(holes);
}

static void each_small_size_gets_the_least_class_that_holds_it(void) {
    for (size_t size = 1; size <= LARGE_MIN; size++) {
        size_t size_class = size_class_of(size), capacity = size_of_class(size_class);
        EXPECT(size_class < CLASS_COUNT && capacity >= size && capacity % 64 == 0);
        EXPECT(size_class == 0 || size_of_class(size_class - 1) < size);
    }
}

static void every_address_of_a_slab_maps_to_its_slot(void) {
    Slab slab = {.start = GIB};
    for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++) {
        slab_format(&slab, size_class);
        for (size_t offset = 0; offset < SLAB_SIZE; offset += 21)
            EXPECT(slab_slot_at(&slab, GIB + offset) == offset / slab.slot_size);
    }
}

int main(void) {
    RUN(best_fit_takes_the_smallest_hole_and_the_lowest_of_equals);
    RUN(the_tree_stays_shallow_when_holes_come_in_order);
    RUN(each_small_size_gets_the_least_class_that_holds_it);
    RUN(every_address_of_a_slab_maps_to_its_slot);
    return 0;
}
