/* Surviving a write to a mapped file that has lost its backing: someone truncated it, or a
 * copy-on-write file system filled up. Any other SIGBUS goes where it went before. */
#ifndef TRACE_BUS_GUARD_H
#define TRACE_BUS_GUARD_H

#include <stdbool.h>
#include <stddef.h>

/* Guards one range, in place of the one before. After a fault the range is anonymous memory. */
void bus_guard_watch(void *start, size_t size);
bool bus_guard_tripped(void);

#endif
