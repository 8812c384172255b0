#include "xla.h"

#include "kit/failures.h"
#include "kit/stack.h"

namespace {

thread_local bool is_cleaning_up;

} // namespace

bool is_called_by_xla() {
    return kit_is_called_by("18TfAllocatorAdapter8Allocate", 8);
}

void note_xla_failure(inferpool_status status, size_t size) {
    is_cleaning_up = true;
    kit_record_failure(status, size, nullptr);
}

bool is_spurious_xla_free() {
    if (!is_cleaning_up)
        return false;
    /* XLA frees its own buffers, then wrongly its inputs. Any other free ends the clean-up. */
    if (kit_is_called_by("3cpu13CpuExecutable", 16))
        return false;
    is_cleaning_up = kit_is_called_by("10Executable27ExecuteAsyncOnStreamWrapper", 16);
    return is_cleaning_up;
}

void forget_xla_failure() {
    is_cleaning_up = false;
}
