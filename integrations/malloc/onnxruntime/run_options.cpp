// Run options that ask to shrink the CPU arena, which fails for a session that has none.
//
// Options can be neither read nor copied, they may also serve sessions that do have an arena, and
// terminate is set on them in mid-run. So each has a copy that follows every change but that one.
#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>

#include "host.h"

namespace {

struct Record {
    ort::RunOptions *copy;
    bool shrinks_cpu = false;
    bool is_terminated = false;
};

using Records = std::unordered_map<const ort::RunOptions *, Record>;

constexpr std::string_view shrink = "memory.enable_memory_arena_shrinkage";

// Needs the lock.
Record *record_of(const ort::RunOptions *options) {
    const auto found = lasting<Records>().find(options);
    return found == lasting<Records>().end() ? nullptr : &found->second;
}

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

ort::Status *create(ort::RunOptions **made) {
    ort::RunOptions *copy = nullptr;
    ort::Status *failure = ort::create_run_options(&copy);
    failure = failure ? failure : ort::create_run_options(made);
    if (failure) {
        ort::release_run_options(copy);
        return failure;
    }
    const auto lock = lock_records();
    lasting<Records>()[*made] = {copy};
    return nullptr;
}

void release(ort::RunOptions *options) {
    const auto lock = lock_records();
    if (const auto record = lasting<Records>().extract(options)) {
        ort::release_run_options(record.mapped().copy);
    }
    ort::release_run_options(options);
}

ort::Status *add_entry(ort::RunOptions *options, ort::Text key, ort::Text value) {
    ort::Status *failure = ort::add_run_entry(options, key, value);
    const auto lock = lock_records();
    Record *record = record_of(options);
    if (failure || !record) {
        return failure;
    }
    if (key != shrink) {
        return ort::add_run_entry(record->copy, key, value);
    }
    const std::string others = without_cpu(value);
    record->shrinks_cpu = others != value;
    return ort::add_run_entry(record->copy, key, others.c_str());
}

template <const auto &Set, typename Value>
ort::Status *set_both(ort::RunOptions *options, Value value) {
    ort::Status *failure = Set(options, value);
    const auto lock = lock_records();
    const Record *record = record_of(options);
    return failure || !record ? failure : Set(record->copy, value);
}

template <const auto &Set, bool Terminates> ort::Status *set_terminate(ort::RunOptions *options) {
    const auto lock = lock_records();
    if (Record *record = record_of(options)) {
        record->is_terminated = Terminates;
        ort::release_status(Set(record->copy));
    }
    return Set(options);
}

void set_stream(ort::RunOptions *options, ort::Opaque stream) {
    ort::set_run_stream(options, stream);
    const auto lock = lock_records();
    if (const Record *record = record_of(options)) {
        ort::set_run_stream(record->copy, stream);
    }
}

ort::Status *run_async(ort::Session *session, const ort::RunOptions *options,
                       ort::Opaque input_names, ort::Opaque inputs, size_t input_count,
                       ort::Opaque output_names, size_t output_count, ort::Opaque outputs,
                       ort::Opaque callback, ort::Opaque state) {
    return ort::run_async(session, run_options_for(facts_of(session), options), input_names, inputs,
                          input_count, output_names, output_count, outputs, callback, state);
}

} // namespace

void hook_run_options(uint32_t version) {
    replace(ort::create_run_options, create);
    replace(ort::release_run_options, release);
    replace(ort::add_run_entry, add_entry);
    replace(ort::set_run_log_level, set_both<ort::set_run_log_level, int>);
    replace(ort::set_run_verbosity, set_both<ort::set_run_verbosity, int>);
    replace(ort::set_run_tag, set_both<ort::set_run_tag, ort::Text>);
    replace(ort::set_terminate, set_terminate<ort::set_terminate, true>);
    replace(ort::unset_terminate, set_terminate<ort::unset_terminate, false>);
    replace(ort::run_async, run_async);
    if (version >= ort::adapters_since) {
        replace(ort::add_run_adapter, set_both<ort::add_run_adapter, ort::Opaque>);
    }
    if (version >= ort::run_streams_since) {
        replace(ort::set_run_stream, set_stream);
    }
}

const ort::RunOptions *run_options_for(const SessionFacts &session, const ort::RunOptions *given) {
    if (!given || !session.is_pooled) {
        return given;
    }
    const auto lock = lock_records();
    const Record *record = record_of(given);
    return record && record->shrinks_cpu ? record->copy : given;
}

bool is_terminated(const ort::RunOptions *options) {
    const auto lock = lock_records();
    const Record *record = record_of(options);
    return record && record->is_terminated;
}
