/* Surviving a touch of a mapped file that has lost its backing: someone truncated it, or a
 * copy-on-write file system filled up. Any other SIGBUS goes where it went before. */
#ifndef BASE_BUS_GUARD_H
#define BASE_BUS_GUARD_H

#include <stdbool.h>
#include <stddef.h>

typedef enum Guarded { GUARDED_TRACE, GUARDED_LEDGER, GUARDED_COUNT } Guarded;

/* Guards a range, in place of the one before. After a fault the range is anonymous memory. */
void bus_guard_watch(Guarded which, void *start, size_t size);
bool bus_guard_tripped(Guarded which);

#endif
