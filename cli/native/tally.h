/* The counts of `doctor -- COMMAND`, in a file that all the command's processes map. */
#ifndef INFERPOOL_CLI_TALLY_H
#define INFERPOOL_CLI_TALLY_H

#include <stdbool.h>
#include <stddef.h>

/* cli/_census.py has the same numbers. */
typedef enum Kind {
    ARRIVED = 1,    /* by tag */
    MISSED = 2,     /* by the library that asked */
    WATCHED = 3,    /* processes, by program */
    OWN_MALLOC = 4, /* processes whose malloc cannot be replaced, by program */
} Kind;

/* False outside `doctor`, and for a process that may not open the file. */
bool tally_open(void);
void tally_add(Kind kind, const char *name, size_t bytes);

#endif
