/* For INFERPOOL_MEMORY: all that the group's processes hold, with each shared page counted once.
 *
 * The kernel takes milliseconds to work out a process's proportional size (PSS), and microseconds
 * to tell its resident size. So a scan reads the former now and then, and each reading adds how the
 * latter has changed since. */
#ifndef BUDGET_FOOTPRINT_H
#define BUDGET_FOOTPRINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Footprint {
    size_t bytes;
    size_t of_files; /* the part of that which is libraries, mapped files and shared memory */
    size_t doubtful; /* what may come on top. Only a scan can tell whether it is shared or gone */
    size_t processes;
    bool unreadable; /* for want of a file descriptor, say: the figures mean nothing */
} Footprint;

typedef struct Scan Scan;

/* Takes milliseconds for each process, and needs no lock. NULL if it fails. */
Scan *footprint_scan(void);
/* Makes earlier scans stale, since they lack the child. Needs no lock. */
void footprint_note_fork(void);

/* The rest are under the default pool's budget's lock. */

/* Takes the scan over. It may be NULL. */
void footprint_accept(Scan *scan);
/* Takes microseconds for each process, once there has been a scan. */
Footprint footprint_read(void);
/* Whether a thread with time to spare should scan. */
bool footprint_is_due(void);
/* Whether the latest scan is too old to decide on a large block or a refusal. It may miss
 * new children, and pages that a fork shared and that have been copied since. */
bool footprint_is_stale(void);

#endif
