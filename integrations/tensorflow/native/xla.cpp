#include "xla.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "symbols.h"

namespace {

std::array<std::atomic<uint64_t>, 256> refused_sizes;
std::atomic<size_t> refusal_count;

thread_local bool is_giving_up;

} // namespace

bool is_xla_request() {
    return is_called_by("18TfAllocatorAdapter8Allocate", 8);
}

void note_xla_failure(uint64_t size, bool is_refusal) {
    is_giving_up = true;
    if (is_refusal)
        refused_sizes[refusal_count++ % refused_sizes.size()] = size;
}

bool is_false_xla_free() {
    if (!is_giving_up)
        return false;
    /* First go the computation's own buffers, then its inputs; any other free ends the episode. */
    if (is_called_by("3cpu13CpuExecutable", 16))
        return false;
    is_giving_up = is_called_by("10Executable27ExecuteAsyncOnStreamWrapper", 16);
    return is_giving_up;
}

void forget_xla_failure() {
    is_giving_up = false;
}

bool refused_xla(uint64_t least, uint64_t most) {
    return std::any_of(refused_sizes.begin(), refused_sizes.end(),
                       [=](uint64_t size) { return size != 0 && least <= size && size <= most; });
}
