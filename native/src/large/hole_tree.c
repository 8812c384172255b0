#include "large/hole_tree.h"

#include "base/error.h"

static uint64_t priority(const Extent *hole) {
    uint64_t mixed = (uintptr_t)hole * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static bool precedes(const Extent *hole, size_t size, uintptr_t start) {
    return hole->size != size ? hole->size < size : hole->start < start;
}

static Extent **link_towards(Extent *node, const Extent *hole) {
    return precedes(node, hole->size, hole->start) ? &node->right : &node->left;
}

void hole_tree_insert(Extent **root, Extent *hole) {
    while (*root && priority(*root) > priority(hole))
        root = link_towards(*root, hole);
    /* The hole takes this node's place, and the old subtree is split between its two children. */
    Extent **left = &hole->left, **right = &hole->right;
    for (Extent *node = *root; node;) {
        Extent **next = link_towards(node, hole);
        Extent ***side = next == &node->right ? &left : &right;
        **side = node;
        *side = next;
        node = *next;
    }
    *left = *right = NULL;
    *root = hole;
}

void hole_tree_remove(Extent **root, const Extent *hole) {
    while (*root != hole)
        root = link_towards(*root, hole);
    Extent *left = hole->left, *right = hole->right;
    while (left && right) {
        if (priority(left) > priority(right)) {
            *root = left;
            root = &left->right;
            left = left->right;
        } else {
            *root = right;
            root = &right->left;
            right = right->left;
        }
    }
    *root = left ? left : right;
}

Extent *hole_tree_ceiling(Extent *root, size_t size, uintptr_t start) {
    Extent *found = NULL;
    while (root) {
        if (precedes(root, size, start)) {
            root = root->right;
        } else {
            found = root;
            root = root->left;
        }
    }
    return found;
}

inferpool_status hole_tree_check(Extent *root, size_t *count) {
    for (Extent *hole = hole_tree_ceiling(root, 0, 0); hole;
         hole = hole_tree_ceiling(root, hole->size, hole->start + 1)) {
        REQUIRE(hole->state == EXTENT_HOLE);
        REQUIRE(!hole->left || priority(hole->left) < priority(hole));
        REQUIRE(!hole->right || priority(hole->right) < priority(hole));
        ++*count;
    }
    return INFERPOOL_OK;
}
