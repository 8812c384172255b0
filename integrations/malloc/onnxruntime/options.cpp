// What a session's options say about the pool. What cannot be read back from them is noted in
// entries of the hook's own, which are copied along with them.
#include <optional>
#include <string>

#include "host.h"

namespace {

constexpr const char *use_shared = "session.use_env_allocators";
constexpr const char *no_cpu_nodes = "session.disable_cpu_ep_fallback";
constexpr const char *custom_operators = "inferpool.custom_operators";
constexpr const char *accelerator = "inferpool.accelerator";
constexpr const char *other_provider = "inferpool.other_provider";

std::optional<std::string> entry_of(const ort::SessionOptions *options, const char *key) {
    size_t size = 0; // with the terminator
    if (!options || !ort::succeeds(ort::read_entry(options, key, nullptr, &size))) {
        return std::nullopt;
    }
    std::string value(size - 1, '\0');
    ort::release_status(ort::read_entry(options, key, value.data(), &size));
    return value;
}

bool is_on(const ort::SessionOptions *options, const char *key) {
    return entry_of(options, key) == "1";
}

// ONNX Runtime logs each overwrite.
ort::Status *switch_on(ort::SessionOptions *options, const char *key) {
    return is_on(options, key) ? nullptr : ort::add_entry(options, key, "1");
}

// Libraries of operators come through here too.
ort::Status *add_domain(ort::SessionOptions *options, ort::OperatorDomain *domain) {
    ort::Status *failure = ort::add_domain(options, domain);
    return failure ? failure : switch_on(options, custom_operators);
}

template <const auto &Add, const char *const &Kind>
ort::Status *add_with_settings(ort::SessionOptions *options, ort::Opaque settings) {
    ort::Status *failure = Add(options, settings);
    return failure ? failure : switch_on(options, Kind);
}

// For providers that have a function of their own in the table.
template <const char *const &Kind, const auto &...Adds> void hook_providers() {
    (replace(Adds, add_with_settings<Adds, Kind>), ...);
}

ort::Status *add_provider(ort::SessionOptions *options, ort::Text name, ort::Opaque keys,
                          ort::Opaque values, size_t count) {
    ort::Status *failure = ort::add_provider(options, name, keys, values, count);
    return failure ? failure : note_provider(options, name);
}

// All the devices belong to one provider.
ort::Status *add_devices(ort::SessionOptions *options, ort::Env *env, const ort::Opaque *devices,
                         size_t device_count, ort::Opaque keys, ort::Opaque values, size_t count) {
    ort::Status *failure =
        ort::add_devices(options, env, devices, device_count, keys, values, count);
    return failure || !device_count ? failure
                                    : note_provider(options, ort::provider_of_device(devices[0]));
}

} // namespace

void hook_options(uint32_t version) {
    replace(ort::add_domain, add_domain);
    replace(ort::add_provider, add_provider);
    hook_providers<accelerator, ort::add_cuda, ort::add_cuda_v2, ort::add_rocm, ort::add_tensorrt,
                   ort::add_tensorrt_v2, ort::add_migraphx, ort::add_cann>();
    hook_providers<other_provider, ort::add_dnnl, ort::add_openvino>();
    if (version >= ort::devices_since) {
        replace(ort::add_devices, add_devices);
    }
}

ort::Status *note_provider(ort::SessionOptions *options, ort::Text provider) {
    return switch_on(options, shim_is_accelerator(provider) ? accelerator : other_provider);
}

bool has_custom_operators(const ort::SessionOptions *options) {
    return is_on(options, custom_operators);
}

const char *reason_to_leave_alone(const ort::SessionOptions *options) {
    // Only a C host can register an allocator of its own making.
    if (is_on(options, use_shared) && program_shares_allocators()) {
        return "it asks for an allocator that the program has registered";
    }
    const auto shares = entry_of(options, use_shared);
    const auto lacks_cpu = entry_of(options, no_cpu_nodes);
    return shim_reason_to_leave_alone(
        shares ? shares->c_str() : nullptr, lacks_cpu ? lacks_cpu->c_str() : nullptr,
        is_on(options, accelerator) && !is_on(options, other_provider));
}

ort::Status *ask_for_the_pool(ort::SessionOptions *options) {
    // A pattern asks for all of a run's tensors as one block, which is more than is ever live.
    ort::Status *failure = ort::disable_patterns(options);
    // If the program's allocator is the shared one, tensors then reach the pool through malloc.
    failure = failure ? failure : ort::disable_arena(options);
    return failure || program_shares_allocators() ? failure : switch_on(options, use_shared);
}
