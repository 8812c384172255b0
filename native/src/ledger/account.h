/* This process's own entry in the ledger, and how it answers siblings that ask for room. */
#ifndef LEDGER_ACCOUNT_H
#define LEDGER_ACCOUNT_H

#include "ledger/ledger_format.h"

/* The figures of a LedgerAccount that only its owner writes. */
typedef struct Figures {
    size_t claimed, untouched, held, overdrawn, inherited, shared_with_children, writable;
} Figures;

/* Held from reading figures to writing them, so that old ones never overwrite new. */
void account_lock(void);
void account_unlock(void);

/* Takes that lock. */
void account_add_spilled(ptrdiff_t bytes);

/* Under the account's lock. */

bool account_shows(const Figures *figures);
/* These two check the ledger first, so they may move to a new file. */
void account_write(const Figures *figures);
void account_write_use(size_t cached, size_t baseline);
/* Gives this process an identity, by which its child will name it in the ledger. */
void account_before_fork(void);
void account_after_fork_in_child(void);

/* With or without the account's lock. */

/* The bytes that this process has on disk. */
size_t account_spilled(void);

/* Tells siblings whether a release thread is running, and so can answer them. */
void account_listen(bool listening);
bool account_is_listening(void);
/* The word that the release thread sleeps on, and siblings wake it by. Outside a group it is
 * private. */
_Atomic uint32_t *account_wake_futex(void);
bool account_is_asked(void);

typedef struct Ask {
    LedgerAccount *account; /* NULL if nobody has asked */
    uint64_t ticket;
    size_t wanted, wished;
} Ask;

Ask account_take_ask(void);
void account_answer(Ask ask, size_t given);

#endif
