// Telling whether a thread is inside one of ONNX Runtime's parallel loops.
//
// The runtime exports no symbols and marks no threads, and a worker may as well be running a whole
// model. So we run loops of our own, and note the functions that are on the stack of every thread
// that takes part, but not on that of a loop which stays on one thread.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "kit/stack.h"
#include "shim.h"

namespace {

using Stack = std::vector<uintptr_t>; // where each function starts, innermost first

constexpr auto longest_wait = std::chrono::seconds(20);

kit_addresses loop_functions;

Stack current_stack() {
    Stack stack;
    auto note = [](const kit_frame *frame, void *functions) {
        static_cast<Stack *>(functions)->push_back(frame->function);
        return KIT_GO_ON;
    };
    kit_walk_stack(note, &stack);
    return stack;
}

bool holds(const Stack &stack, uintptr_t function) {
    return std::find(stack.begin(), stack.end(), function) != stack.end();
}

struct Loop {
    size_t length;
    Stack unshared{}; // the stack of an iteration of a loop that stays on one thread
    std::array<Stack, 2> stacks{};
    std::atomic<size_t> started{0};
};

// Each iteration waits for the other, so that no thread can take both.
void record_iteration(void *state, size_t index) {
    auto &loop = *static_cast<Loop *>(state);
    loop.stacks[index] = current_stack();
    loop.started++;
    if (loop.stacks[index] == loop.unshared) {
        return;
    }
    const auto deadline = std::chrono::steady_clock::now() + longest_wait;
    while (loop.started < loop.length && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
}

void run(const ort::KernelContext *context, Loop &loop) {
    ort::release_status(ort::parallel_for(context, record_iteration, loop.length, 0, &loop));
}

} // namespace

LoopDetection learn_parallel_loops(const ort::KernelContext *context) {
    Loop alone{1};
    run(context, alone);
    Loop shared{2, alone.stacks[0]};
    run(context, shared);
    const auto &[first, second] = shared.stacks;
    if (first == second) {
        return first == shared.unshared ? LoopDetection::no_threads : LoopDetection::failed;
    }
    bool learned = false;
    for (const uintptr_t function : first) {
        if (holds(second, function) && !holds(shared.unshared, function)) {
            learned = kit_addresses_add(&loop_functions, function);
        }
    }
    return learned ? LoopDetection::learned : LoopDetection::failed;
}

bool in_parallel_loop() {
    auto look = [](const kit_frame *frame, void * /*state*/) {
        return kit_addresses_hold(&loop_functions, frame->function) ? KIT_YES : KIT_GO_ON;
    };
    return kit_walk_stack(look, nullptr) == KIT_YES;
}
