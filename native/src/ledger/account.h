/* This process's own entry in the ledger, and its end of the wake futex that siblings ring. */
#ifndef LEDGER_ACCOUNT_H
#define LEDGER_ACCOUNT_H

#include "ledger/ledger_format.h"

/* As in LedgerAccount. */
typedef struct Figures {
    size_t claimed, untouched, held, overdrawn, inherited, shared_with_children, writable;
} Figures;

/* Held from reading figures to writing them, so that old ones never overwrite new. */
void account_lock(void);
void account_unlock(void);

/* Under that lock. */

bool account_shows(const Figures *figures);
/* These two check the ledger first, so they may move to a new file. */
void account_write(const Figures *figures);
void account_write_use(size_t cached, size_t baseline);
/* Notes whose memory the child shares. */
void account_before_fork(void);
void account_after_fork_in_child(void);

/* With or without it. */

/* Whether a thread of this process is there to answer. */
void account_listen(bool listening);
bool account_is_listening(void);
/* Outside a group, a word of the process's own. */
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
