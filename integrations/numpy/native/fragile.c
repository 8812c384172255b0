#include "fragile.h"

#include <execinfo.h>

enum { STACK_DEPTH = 16, MOST_ADDRESSES = 64 };

typedef struct addresses {
    void *at[MOST_ADDRESSES];
    int count;
} addresses;

static addresses ordinary;
static addresses fragile;

static bool contains(const addresses *list, const void *address) {
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] == address) {
            return true;
        }
    }
    return false;
}

static void add(addresses *list, void *address) {
    if (list->count < MOST_ADDRESSES && !contains(list, address)) {
        list->at[list->count++] = address;
    }
}

void fragile_learn_caller(fragile_lesson lesson) {
    addresses stack;
    stack.count = backtrace(stack.at, STACK_DEPTH);
    for (int i = 0; i < stack.count; i++) {
        if (lesson == LESSON_ORDINARY) {
            add(&ordinary, stack.at[i]);
        } else if (!contains(&ordinary, stack.at[i])) {
            add(&fragile, stack.at[i]);
            return;
        }
    }
}

bool fragile_is_calling(void) {
    addresses stack;
    stack.count = backtrace(stack.at, STACK_DEPTH);
    for (int i = 0; i < stack.count; i++) {
        if (contains(&fragile, stack.at[i])) {
            return true;
        }
    }
    return false;
}
