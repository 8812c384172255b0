// What the Python shim shares with the hook for other hosts.
#ifndef INFERPOOL_ORT_SHIM_H
#define INFERPOOL_ORT_SHIM_H

#include "kit/requests.h"
#include "ort.h"

#define SHIM_EXPORT extern "C" __attribute__((visibility("default")))

// The allocator that sessions share, once `prepare_allocator` has succeeded.
extern ort::Allocator pool_allocator;
ort::Status *prepare_allocator();
// Sends its requests to the pool from now on. Returns null, or the reason why it cannot.
const char *enable_allocator(kit_survives *survives);
void disable_allocator();
// Whether a refusal that is thrown now would be caught. It needs the probe to have run.
bool refusal_is_caught();
// How many requests it has had from this thread.
uint64_t requests_on_this_thread();

// Adds the operator Probe, of the domain inferpool.
ort::Status *add_probe(ort::SessionOptions *options);
// What it found when it last ran on this thread: null, or the problem.
const char *take_probe_result(bool may_lack_threads);

enum class Lesson { learned, no_threads, failed };

// Runs loops on the operator's thread pool to learn how they look on the stack.
Lesson learn_parallel_loops(const ort::KernelContext *context);
// Whether the caller is in the body of a loop that ONNX Runtime has spread over threads. Slow.
bool in_parallel_loop();

#endif
