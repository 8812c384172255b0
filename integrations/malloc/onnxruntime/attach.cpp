// Replacing functions in the runtime's table. That is done in place, since its length cannot be
// known.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include <pthread.h>

#include "host.h"
#include "kit/libraries.h"
#include "kit/patching.h"

namespace {

std::mutex records;
void **runtime_table;
// Read without the lock, since the runtime may ask for its own interface under it.
std::atomic<const ort::ApiBase *> attached;
std::array<void *, ort::last_slot + 1> originals;

// The interface's version is the release's second number.
uint32_t version_of(const ort::ApiBase *base) {
    const char *dot = std::strchr(base->version_text(), '.');
    return dot ? static_cast<uint32_t>(std::strtoul(dot + 1, nullptr, 10)) : 0;
}

// Returns null, or the reason why it cannot.
const char *attach(const ort::ApiBase *base) {
    const uint32_t version = version_of(base);
    if (version < ort::api_version) {
        return "1.17 or later is needed";
    }
    const char *from_model = std::getenv("ORT_LOAD_CONFIG_FROM_MODEL");
    if (from_model && std::strcmp(from_model, "1") == 0) {
        return "with ORT_LOAD_CONFIG_FROM_MODEL=1, sessions ignore their options";
    }
    auto **table = const_cast<void **>(base->table_of_version(ort::api_version));
    const auto lock = lock_records();
    if (runtime_table) {
        return table == runtime_table ? nullptr : "it is the second copy in this process";
    }
    if (!table || !kit_write_slot(table, table[0])) {
        return "its table of functions cannot be changed";
    }
    runtime_table = table;
    std::copy_n(table, ort::parallel_for.slot + 1, originals.begin());
    if (version >= ort::devices_since) {
        originals[ort::provider_of_device.slot] = table[ort::provider_of_device.slot];
    }
    ort::table = originals.data();
    hook_options(version);
    hook_shared_allocator(version);
    hook_run_options(version);
    hook_sessions();
    hook_runs();
    attached = base;
    return nullptr;
}

[[gnu::constructor]] void guard_forks() {
    auto unlock = [] { records.unlock(); };
    pthread_atfork([] { records.lock(); }, unlock, unlock);
}

} // namespace

std::unique_lock<std::mutex> lock_records() {
    return std::unique_lock(records);
}

void replace_slot(size_t slot, void *replacement) {
    originals[slot] = runtime_table[slot];
    kit_write_slot(&runtime_table[slot], replacement);
}

SHIM_EXPORT void inferpool_onnxruntime_attach(const ort::ApiBase *base) {
    if (const char *problem = base == attached ? nullptr : attach(base)) {
        warn("ONNX Runtime keeps its own allocator", problem);
    }
}

// After a successful call of an exported function. That is null if the runtime lacks it, which a
// host that refers to it weakly cannot tell while the malloc library defines the name.
SHIM_EXPORT ort::Status *inferpool_onnxruntime_added(ort::SessionOptions *options,
                                                     ort::Text provider, const void *function) {
    const ort::ApiBase *base = attached;
    if (!base) {
        return nullptr;
    }
    if (!function) {
        return ort::create_status(ort::failure, "this build does not have that provider");
    }
    const kit_library runtime = kit_library_at(reinterpret_cast<uintptr_t>(base->version_text));
    const bool is_hooked = kit_library_holds(runtime, reinterpret_cast<uintptr_t>(function));
    return is_hooked ? note_provider(options, provider) : nullptr;
}
