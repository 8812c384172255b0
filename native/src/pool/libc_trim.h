/* Having libc give back its free memory, since runtimes keep weights and buffers there too.
 * A trim stops every malloc until it is done, and its pages fault when they are next used. So it
 * is made only where it is brief or nobody is waiting, and not while models come and go. */
#ifndef POOL_LIBC_TRIM_H
#define POOL_LIBC_TRIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Asks the reaper for a trim at that time, and for none before. With `or_on_growth` it is made
 * sooner if a pool grows, when what libc holds would add to the peak. */
void libc_trim_put_off(uint64_t until_ns, bool or_on_growth);
/* With no lock held, when a pool has grown to `pooled` bytes, or with 0 before a fork. What the
 * program has freed in libc's heap would have served that growth, without the pool. */
void libc_trim_on_growth(size_t grown, size_t pooled);

/* For the reaper. */

/* The program seems to have let go of memory. */
void libc_trim_suggest(void);
/* Returns when to come again. `pooled` is what the pools hold. */
uint64_t libc_trim_if_due(uint64_t now, size_t pooled);

#endif
