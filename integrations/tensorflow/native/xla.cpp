#include "xla.h"

#include "kit/failures.h"
#include "kit/stack.h"

namespace {

thread_local bool is_giving_up;

} // namespace

bool is_xla_request() {
    return kit_is_called_by("18TfAllocatorAdapter8Allocate", 8);
}

void note_xla_failure(inferpool_status status, size_t size) {
    is_giving_up = true;
    kit_record_failure(status, size, nullptr);
}

bool is_false_xla_free() {
    if (!is_giving_up)
        return false;
    /* First go the computation's own buffers, then its inputs; any other free ends the episode. */
    if (kit_is_called_by("3cpu13CpuExecutable", 16))
        return false;
    is_giving_up = kit_is_called_by("10Executable27ExecuteAsyncOnStreamWrapper", 16);
    return is_giving_up;
}

void forget_xla_failure() {
    is_giving_up = false;
}
