/* A ledger's file: finding or making it, checking it, and the locks that keep slots alive. */
#ifndef LEDGER_LEDGER_FILE_H
#define LEDGER_LEDGER_FILE_H

#include "ledger/ledger_format.h"

#include <sys/types.h>

#define LEDGER_NAME_MAX 96

typedef struct LedgerFile {
    char path[LEDGER_NAME_MAX + 64];
    int descriptor; /* holds no lock. The program may close it, or put another file in its place */
    dev_t device;
    ino_t inode;
    void *anchor; /* a mapping that alone holds the slot's lock, or NULL */
    bool anchor_is_forked;
} LedgerFile;

/* These two return NULL, or why they failed. */

/* Replaces a file that is damaged, or is another version's and unused. */
const char *ledger_file_open(LedgerFile *file, const char *name);
/* Locks a slot, and gives it zeroed pages. */
const char *ledger_file_take_slot(LedgerFile *file, size_t *slot);

typedef enum LedgerHealth { LEDGER_WHOLE, LEDGER_REMOVED, LEDGER_CUT } LedgerHealth;

/* Opens the file again if the descriptor has gone. Touches no mapping. */
LedgerHealth ledger_file_health(LedgerFile *file);
/* Whether a living process holds the slot; true if that cannot be told. Call ledger_file_health
 * first. */
bool ledger_file_slot_is_held(const LedgerFile *file, size_t slot);
/* Unlinks the file, unless its name belongs to another file by now. */
void ledger_file_remove(const LedgerFile *file);
/* Gives the slot up. The last process to do so removes the file. */
void ledger_file_close(LedgerFile *file);
/* Removes this user's ledgers, of any group, that no living process holds. A process that a signal
 * ends runs no code, so if it was the last member, its file waits for this. A handler would not do:
 * servers replace it, and SIGKILL runs none. */
void ledger_file_remove_abandoned(void);
/* In a forked child: closes the file, and leaves the slot to the parent. */
void ledger_file_disown(LedgerFile *file);

#endif
