// Options of runs, which can be neither read nor copied.
#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_set>

#include "host.h"

namespace {

using Terminated = std::unordered_set<const ort::RunOptions *>;

constexpr std::string_view shrink = "memory.enable_memory_arena_shrinkage";

// Of a list such as "cpu:0;gpu:0".
std::string without_cpu(std::string_view devices) {
    std::string others;
    while (!devices.empty()) {
        const std::string_view device = devices.substr(0, devices.find(';'));
        devices.remove_prefix(std::min(device.size() + 1, devices.size()));
        if (device.substr(0, device.find(':')) != "cpu") {
            others.append(others.empty() ? "" : ";").append(device);
        }
    }
    return others;
}

// A run that is to shrink the CPU's arena fails in a session that has none.
ort::Status *add_entry(ort::RunOptions *options, ort::Text key, ort::Text value) {
    if (key && value && key == shrink) {
        return ort::add_run_entry(options, key, without_cpu(value).c_str());
    }
    return ort::add_run_entry(options, key, value);
}

void forget(const ort::RunOptions *options) {
    const auto lock = lock_records();
    lasting<Terminated>().erase(options);
}

ort::Status *set_terminate(ort::RunOptions *options) {
    ort::Status *failure = ort::set_terminate(options);
    const auto lock = lock_records();
    lasting<Terminated>().insert(options);
    return failure;
}

ort::Status *unset_terminate(ort::RunOptions *options) {
    forget(options);
    return ort::unset_terminate(options);
}

void release(ort::RunOptions *options) {
    forget(options);
    ort::release_run_options(options);
}

} // namespace

void hook_run_options() {
    replace(ort::add_run_entry, add_entry);
    replace(ort::set_terminate, set_terminate);
    replace(ort::unset_terminate, unset_terminate);
    replace(ort::release_run_options, release);
}

bool is_terminated(const ort::RunOptions *options) {
    const auto lock = lock_records();
    return lasting<Terminated>().count(options) != 0;
}
