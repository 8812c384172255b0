#include "base/tags.h"

#include "base/error.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_TAG_NAME 31

/* Filled from the front by compare-and-swap: a lock could be left held by a fork. */
static _Atomic(const char *) names[MAX_TAGS] = {"other"};

bool tag_is_known(inferpool_tag tag) {
    return tag < MAX_TAGS && atomic_load_explicit(&names[tag], memory_order_relaxed);
}

const char *inferpool_tag_name(inferpool_tag tag) {
    return tag < MAX_TAGS ? names[tag] : NULL;
}

/* The name at `index`, which becomes `name` if there was none. NULL if out of memory. */
static const char *name_or_claim(size_t index, const char *name) {
    const char *present = names[index];
    char *copy = present ? NULL : strdup(name);
    if (copy && !atomic_compare_exchange_strong(&names[index], &present, copy))
        free(copy);
    return names[index];
}

inferpool_status inferpool_tag_named(const char *name, inferpool_tag *tag) {
    if (!name || !*name || strlen(name) > LONGEST_TAG_NAME)
        return fail(INFERPOOL_ERROR_ARGUMENT, "a tag's name has 1 to %d bytes", LONGEST_TAG_NAME);
    for (inferpool_tag index = 0; index < MAX_TAGS; index++) {
        const char *present = name_or_claim(index, name);
        if (!present)
            return fail(INFERPOOL_ERROR_NO_MEMORY, "the system has no memory for a tag's name");
        if (strcmp(present, name) == 0) {
            *tag = index;
            return INFERPOOL_OK;
        }
    }
    return fail(INFERPOOL_ERROR_ARGUMENT, "no tag is left for '%s': there are %d", name, MAX_TAGS);
}
