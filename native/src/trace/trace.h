/* Recording the default pool's events to a file. */
#ifndef TRACE_TRACE_H
#define TRACE_TRACE_H

#include "trace/source.h"

#include <stdatomic.h>

typedef enum trace_kind { TRACE_ALLOCATE, TRACE_FREE, TRACE_REFUSE } trace_kind;

typedef struct TraceSize {
    uint64_t cap;  /* at which a recording ends */
    uint64_t ring; /* if not 0: the size at which it overwrites its oldest events */
} TraceSize;

/* The pool whose events are being recorded, or NULL. Callers test it before trace_event. */
extern _Atomic(inferpool_pool *) traced_pool;

/* Called with no lock held. An allocation is reported after it happens and a free before, so
 * the events of one address are in order. `size` and `tag` are 0 for a free. */
__attribute__((noinline)) void trace_event(trace_kind kind, const void *block, size_t size,
                                           inferpool_tag tag);

/* Called with no lock held, once a request has stopped waiting. */
void trace_wait(const char *name, uint64_t waited_ns);

/* Called with no lock held, once the bytes that the pool has on disk have changed. */
void trace_spill(size_t bytes);

/* Called with no lock held, when the default pool is made and whenever its `trace` setting
 * changes. An empty `path` ends the recording that the setting began. */
inferpool_status trace_configure(TraceSource source, const char *path, TraceSize size);

/* trace_before_fork runs before the pools are locked, and trace_after_fork once they are free. */
void trace_before_fork(void);
void trace_after_fork(bool in_child);

#endif
