/* How many bytes this process's pools have on disk, and the whole group. */
#ifndef LEDGER_SPILLED_H
#define LEDGER_SPILLED_H

#include <stdbool.h>
#include <stddef.h>

/* Where the file system cannot make a file with no name, a spilled one briefly has this one. */
#define SPILLED_FILE_PREFIX "inferpool-spill-"

/* Adds to this process's bytes, unless the group's would pass `limit`. Of two processes that race,
 * at least one sees the other. */
bool spilled_claim(size_t bytes, size_t limit);
void spilled_release(size_t bytes);
/* Takes no lock, and may include members that have died. */
size_t spilled_in_group(void);

#endif
