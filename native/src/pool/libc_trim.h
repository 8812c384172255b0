/* Having libc give back its free memory, since runtimes keep weights and buffers there too.
 * A trim stops every malloc until it is done, and its pages fault when they are next used. So it
 * is made only where it is brief or nobody is waiting, and not while models come and go. */
#ifndef POOL_LIBC_TRIM_H
#define POOL_LIBC_TRIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For the thread that has loaded a model: trims unless that would take long. */
void libc_trim_after_load(void);
/* Asks the reaper for such a trim at that time, and for none before. */
void libc_trim_put_off(uint64_t until_ns);

/* For the reaper. */

/* The program seems to have let go of memory. */
void libc_trim_suggest(void);
/* Returns when to come again. `pooled` is what the pools hold. */
uint64_t libc_trim_if_due(uint64_t now, size_t pooled);

#endif
