// The hook for hosts of ONNX Runtime's C interface. It replaces functions in the runtime's own
// table, while the `ort::` functions go on calling the originals.
#ifndef INFERPOOL_ORT_HOST_H
#define INFERPOOL_ORT_HOST_H

#include <mutex>

#include "onnxruntime/native/shim.h"

void replace_slot(size_t slot, void *replacement);

template <size_t Slot, typename Result, typename... Arguments>
void replace(ort::Function<Slot, Result, Arguments...> /*function*/,
             Result (*replacement)(Arguments...)) {
    replace_slot(Slot, reinterpret_cast<void *>(replacement));
}

// One lock guards all the hook's records. It is never held across a load or a run.
[[nodiscard]] std::unique_lock<std::mutex> lock_records();

// A host may release its sessions after this library's destructors have run, so there are none.
template <typename Records> Records &lasting() {
    static auto *const records = new Records;
    return *records;
}

// notices.cpp
// Prints each problem only once.
void warn(const char *subject, const char *problem);
void say_left_alone(const char *reason);

// options.cpp
void hook_options(uint32_t version);
ort::Status *note_provider(ort::SessionOptions *options, ort::Text provider);
bool has_custom_operators(const ort::SessionOptions *options);
// Null if a session with these options is to use the pool. Both need the lock.
const char *reason_to_leave_alone(const ort::SessionOptions *options);
ort::Status *ask_for_the_pool(ort::SessionOptions *options);

// shared_allocator.cpp
void hook_shared_allocator(uint32_t version);
// Needs the lock.
bool program_shares_allocators();

// While one lives, the pool is the environment's shared allocator. Left there, it would clash with
// one that the program registers.
class PoolRegistration {
  public:
    explicit PoolRegistration(ort::Env *env);
    ~PoolRegistration();
    PoolRegistration(const PoolRegistration &) = delete;
    PoolRegistration &operator=(const PoolRegistration &) = delete;
};

// self_test.cpp
// Runs the probe in sessions of its own. Returns null, or the problem.
const char *run_self_test(ort::Env *env);

// sessions.cpp
struct SessionFacts {
    uint64_t serial; // addresses are used again
    bool is_pooled;
    bool is_repeatable;
};

void hook_sessions();
SessionFacts facts_of(const ort::Session *session);

// run_options.cpp
void hook_run_options(uint32_t version);
// What to pass to the runtime in place of `given`.
const ort::RunOptions *run_options_for(const SessionFacts &session, const ort::RunOptions *given);
bool is_terminated(const ort::RunOptions *options);

// runs.cpp
void hook_runs();

#endif
