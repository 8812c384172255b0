/* Holes ordered by size, then address: a treap, with priorities hashed from the nodes. */
#ifndef LARGE_HOLE_TREE_H
#define LARGE_HOLE_TREE_H

#include "inferpool.h"
#include "large/extent.h"

void hole_tree_insert(Extent **root, Extent *hole);
void hole_tree_remove(Extent **root, const Extent *hole);
/* The first hole at or after (size, start) in the tree's order, or NULL. */
Extent *hole_tree_ceiling(Extent *root, size_t size, uintptr_t start);
/* Checks the order, and adds the number of holes to `count`. */
inferpool_status hole_tree_check(Extent *root, size_t *count);

#endif
