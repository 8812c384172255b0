#include "settings/typos.h"

#include "base/bits.h"
#include "base/error.h"
#include "settings/units.h"

#include <string.h>
#include <unistd.h>

#define LONGEST_NAME 48
#define NEAR 2

/* Edits from `name` to `known`, letter case aside. */
static size_t distance(const char *name, size_t length, const char *known) {
    size_t row[LONGEST_NAME + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (to_lower(name[i - 1]) != to_lower(*known));
            diagonal = row[i];
            row[i] = smaller(replaced, smaller(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

static const char *meant(const char *name, size_t length, const char *const *known) {
    const char *nearest = NULL;
    for (size_t least = NEAR + 1; *known; known++) {
        if (strlen(*known) == length && strncmp(name, *known, length) == 0)
            return NULL;
        size_t edits = distance(name, length, *known);
        if (edits < least) {
            least = edits;
            nearest = *known;
        }
    }
    return nearest;
}

void warn_of_typos(const char *const *known) {
    for (char **entry = environ; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        const char *nearest = length <= LONGEST_NAME ? meant(*entry, length, known) : NULL;
        if (nearest)
            print_line("%.*s is ignored; did you mean %s?", (int)length, *entry, nearest);
    }
}
