// Which sessions use the pool. The Python hook and the hook for C hosts both ask here.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include <strings.h>

#include "shim.h"

namespace {

bool is_on(const char *entry) {
    return entry && std::strcmp(entry, "1") == 0;
}

} // namespace

SHIM_EXPORT bool shim_is_accelerator(const char *provider) {
    // A provider has a short name, such as CUDA, and a long one that starts with it.
    constexpr std::array<std::string_view, 7> prefixes{
        "CANN", "CUDA", "MIGraphX", "NvTensorRTRTX", "ROCM", "Tensorrt", "WebGpu"};
    return std::any_of(prefixes.begin(), prefixes.end(), [&](std::string_view prefix) {
        return strncasecmp(provider, prefix.data(), prefix.size()) == 0;
    });
}

SHIM_EXPORT const char *shim_reason_to_leave_alone(const char *use_env_allocators,
                                                   const char *disable_cpu_ep_fallback,
                                                   bool only_accelerators) {
    if (use_env_allocators && !is_on(use_env_allocators)) {
        return "its options turn session.use_env_allocators off";
    }
    // Such a session fails to initialize if a node is left for the CPU.
    if (is_on(disable_cpu_ep_fallback)) {
        return "with session.disable_cpu_ep_fallback=1 it has no CPU work";
    }
    if (only_accelerators && !is_on(use_env_allocators)) {
        return "it asks only for accelerators; to pool the nodes that they leave to the CPU, "
               "add the CPU provider or set session.use_env_allocators to 1";
    }
    return nullptr;
}
