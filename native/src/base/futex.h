/* Sleeping until a word changes, which may lie in memory that processes share. */
#ifndef BASE_FUTEX_H
#define BASE_FUTEX_H

#include <stdatomic.h>
#include <stdint.h>

/* Returns at once unless the word is `seen`. A signal ends the sleep too. */
void futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t timeout_ns);
/* Changes the word, and wakes all who sleep on it. */
void futex_notify(_Atomic uint32_t *word);

#endif
