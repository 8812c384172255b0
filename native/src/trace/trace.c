#include "trace.h"

#include "base/error.h"

_Atomic(inferpool_pool *) traced_pool;

void trace_event(trace_kind kind, const void *block, size_t size, inferpool_tag tag) {
    (void)kind, (void)block, (void)size, (void)tag;
}

inferpool_status trace_configure(inferpool_pool *pool, const char *path, uint64_t limit_bytes) {
    (void)pool, (void)limit_bytes;
    return *path ? fail(INFERPOOL_ERROR_CONFIG, "this build cannot record") : INFERPOOL_OK;
}

void trace_before_fork(void) {
}

void trace_after_fork(bool in_child) {
    (void)in_child;
}
