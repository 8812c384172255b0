// What a session's options say about the pool. What cannot be read back from them is noted in
// entries of the hook's own, which so follow them into their copies.
#include <algorithm>
#include <array>
#include <string>

#include <strings.h>

#include "host.h"

namespace {

constexpr const char *use_shared = "session.use_env_allocators";
constexpr const char *no_cpu_nodes = "session.disable_cpu_ep_fallback";
constexpr const char *custom_operators = "inferpool.custom_operators";
constexpr const char *accelerator = "inferpool.accelerator";

enum class Entry { absent, on, other };

Entry entry_of(const ort::SessionOptions *options, const char *key) {
    size_t size = 0;
    if (!options || !ort::succeeds(ort::read_entry(options, key, nullptr, &size))) {
        return Entry::absent;
    }
    std::string value(size, '\0');
    ort::release_status(ort::read_entry(options, key, value.data(), &size));
    return size == 2 && value[0] == '1' ? Entry::on : Entry::other;
}

// ONNX Runtime logs each overwrite.
ort::Status *switch_on(ort::SessionOptions *options, const char *key) {
    return entry_of(options, key) == Entry::on ? nullptr : ort::add_entry(options, key, "1");
}

// Libraries of operators come through here too.
ort::Status *add_domain(ort::SessionOptions *options, ort::OperatorDomain *domain) {
    ort::Status *failure = ort::add_domain(options, domain);
    return failure ? failure : switch_on(options, custom_operators);
}

template <const auto &Add>
ort::Status *add_accelerator(ort::SessionOptions *options, ort::Opaque settings) {
    ort::Status *failure = Add(options, settings);
    return failure ? failure : switch_on(options, accelerator);
}

template <const auto &...Adds> void hook_accelerators() {
    (replace(Adds, add_accelerator<Adds>), ...);
}

// A provider has a short name and a long one, which starts like it.
bool names_accelerator(const char *provider) {
    constexpr std::array<std::string_view, 4> starts{"CUDA", "MIGraphX", "NvTensorRtRtx", "WebGpu"};
    return std::any_of(starts.begin(), starts.end(), [&](std::string_view start) {
        return strncasecmp(provider, start.data(), start.size()) == 0;
    });
}

ort::Status *add_provider(ort::SessionOptions *options, ort::Text name, ort::Opaque keys,
                          ort::Opaque values, size_t count) {
    ort::Status *failure = ort::add_provider(options, name, keys, values, count);
    return failure || !names_accelerator(name) ? failure : switch_on(options, accelerator);
}

} // namespace

void hook_options() {
    replace(ort::add_domain, add_domain);
    replace(ort::add_provider, add_provider);
    hook_accelerators<ort::add_cuda, ort::add_cuda_v2, ort::add_rocm, ort::add_tensorrt,
                      ort::add_tensorrt_v2, ort::add_migraphx, ort::add_cann>();
}

bool has_custom_operators(const ort::SessionOptions *options) {
    return entry_of(options, custom_operators) == Entry::on;
}

const char *reason_to_leave_alone(const ort::SessionOptions *options) {
    const Entry shares = entry_of(options, use_shared);
    if (shares == Entry::other) {
        return "its options turn session.use_env_allocators off";
    }
    if (shares == Entry::on && program_shares_allocators()) {
        return "it asks for an allocator that the program has registered";
    }
    if (entry_of(options, no_cpu_nodes) == Entry::on) {
        return "with session.disable_cpu_ep_fallback=1 it has no CPU work";
    }
    if (shares == Entry::absent && entry_of(options, accelerator) == Entry::on) {
        return "it runs on an accelerator; to pool the nodes that are left to the CPU, "
               "set session.use_env_allocators to 1";
    }
    return nullptr;
}

ort::Status *ask_for_the_pool(ort::SessionOptions *options) {
    // A pattern asks for all of a run's tensors as one block, which is more than is ever live.
    ort::Status *failure = ort::disable_patterns(options);
    // Where the program's allocator has the shared place, tensors so reach the pool by malloc.
    failure = failure ? failure : ort::disable_arena(options);
    return failure || program_shares_allocators() ? failure : switch_on(options, use_shared);
}
