// What the shim's files share.
#ifndef INFERPOOL_ORT_SHIM_H
#define INFERPOOL_ORT_SHIM_H

#include "ort.h"

#define SHIM_EXPORT extern "C" __attribute__((visibility("default")))

// The allocator that sessions share, once `prepare_allocator` has succeeded.
extern ort::Allocator pool_allocator;
ort::Status *prepare_allocator();
// How many requests it has had from this thread.
uint64_t requests_on_this_thread();

enum class Lesson { learned, no_threads, failed };

// Runs loops on the operator's thread pool to learn how they look on the stack.
Lesson learn_parallel_loops(const ort::KernelContext *context);
// Whether the caller is in the body of a loop that ONNX Runtime has spread over threads. Slow.
bool in_parallel_loop();

#endif
