/* Trimming libc's heap, since runtimes keep weights and buffers there too. A trim stops every
 * malloc until it is done, and the pages fault when they are next used. So it is made only where it
 * is brief, nobody is waiting, or it lowers the peak. */
#ifndef POOL_LIBC_TRIM_H
#define POOL_LIBC_TRIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* With no lock held. */

/* Says whether the calling thread is loading a model. */
void libc_trim_set_loading(bool loading);
/* For a thread that loads or drops a model: has the release thread trim at that time, and not
 * before. With `or_on_growth`, the next growth of a pool brings the trim forward. */
void libc_trim_put_off(uint64_t until_ns, bool or_on_growth);
/* When a pool has grown by `grown` bytes to `pooled`, or with zeros before a fork. Without the
 * pool, those bytes could have come from what the program has freed in libc's heap. */
void libc_trim_on_growth(size_t grown, size_t pooled);

/* For the release thread. */

/* Call when a pool has released memory: the program may have freed some of libc's too. */
void libc_trim_suggest(void);
/* Trims if it is time to. Returns when to call again, or NEVER. */
uint64_t libc_trim_if_due(uint64_t now);

#endif
