// What the Python shim shares with the hook for other hosts.
#ifndef INFERPOOL_ORT_SHIM_H
#define INFERPOOL_ORT_SHIM_H

#include "kit/allocation.h"
#include "ort.h"

#define SHIM_EXPORT extern "C" __attribute__((visibility("default")))

// The allocator that sessions share, once `prepare_allocator` has succeeded.
extern ort::Allocator pool_allocator;
ort::Status *prepare_allocator();
// Sends its allocations to the pool from now on. Returns null, or the reason why it cannot.
const char *enable_allocator(kit_survives *survives);
void disable_allocator();
// Whether a refusal that is thrown now would be caught. It needs the probe to have run.
bool refusal_is_caught();
// How many allocations this thread has asked it for.
uint64_t allocations_on_this_thread();

// Whether the provider keeps its tensors in a device's memory.
SHIM_EXPORT bool shim_is_accelerator(const char *provider);
// Why a session stays off the pool, or null. The first two are its entries, or null if unset.
SHIM_EXPORT const char *shim_reason_to_leave_alone(const char *use_env_allocators,
                                                   const char *disable_cpu_ep_fallback,
                                                   bool only_accelerators);

// Adds the operator Probe, of the domain inferpool.
ort::Status *add_probe(ort::SessionOptions *options);
// What it found when it last ran on this thread: null, or the problem.
const char *take_probe_result(bool may_lack_threads);

enum class LoopDetection { learned, no_threads, failed };

// Runs loops on the operator's thread pool to learn how they look on the stack.
LoopDetection learn_parallel_loops(const ort::KernelContext *context);
// Whether the caller is in the body of a loop that ONNX Runtime has spread over threads. Slow.
bool in_parallel_loop();

#endif
