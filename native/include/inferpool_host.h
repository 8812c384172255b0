/* What the malloc library needs to live in a program that knows nothing of the pool. Not installed,
 * not stable. */
#ifndef INFERPOOL_HOST_H
#define INFERPOOL_HOST_H

#include "inferpool.h"

#pragma GCC visibility push(default)

/* The buffers that any program has, and libraries take as they load, stay under this. */
#define ORDINARY_MALLOC_BYTES ((size_t)16 << 20)

/* Returns the default pool, and has it start no thread until ORDINARY_MALLOC_BYTES are live. If the
 * pool is new, it also holds no file descriptor until inferpool_default is called. */
inferpool_status inferpool_private_default_for_malloc(inferpool_pool **pool);

/* Registers the fork handlers, if loading has not done so yet. */
void inferpool_private_guard_forks(void);

/* Ends the core's threads. If it returns true, resume them from the same thread. Neither call
 * changes errno. */
bool inferpool_private_stop_threads(void);
void inferpool_private_resume_threads(void);

/* True if this thread must not start or wait for another just now. The malloc library defines it,
 * so it is null without that, and calls inferpool_private_start_threads once the time is over. */
__attribute__((weak)) bool inferpool_private_malloc_puts_off_thread(void);
void inferpool_private_start_threads(void);

/* Whether this thread is in a large malloc that was called from the library that holds `code`.
 * The malloc library defines it, so it is null without that. */
__attribute__((weak)) bool inferpool_private_malloc_is_serving(const void *code);

#pragma GCC visibility pop
#endif
