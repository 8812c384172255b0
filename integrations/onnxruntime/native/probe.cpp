// An operator that proves a hook from inside a real session.
#include <utility>

#include "shim.h"

namespace {

struct Findings {
    bool reached_the_pool = false;
    LoopDetection loops = LoopDetection::failed;
};

thread_local Findings findings;

bool reaches_the_pool(ort::KernelContext *context) {
    const uint64_t before = allocations_on_this_thread();
    const int64_t length = 1;
    ort::Value *output = nullptr;
    // A refusal is proof too.
    ort::release_status(ort::allocate_output(context, 0, &length, 1, &output));
    return allocations_on_this_thread() > before;
}

void compute(void * /*kernel*/, ort::KernelContext *context) {
    findings = {reaches_the_pool(context), learn_parallel_loops(context)};
}

const ort::Operator probe = {
    1,
    [](const ort::Operator *, const void *, const void *) -> void * { return nullptr; },
    [](const ort::Operator *) { return "Probe"; },
    [](const ort::Operator *) { return "CPUExecutionProvider"; },
    [](const ort::Operator *, size_t) { return ort::float32; },
    [](const ort::Operator *) -> size_t { return 1; },
    [](const ort::Operator *, size_t) { return ort::float32; },
    [](const ort::Operator *) -> size_t { return 1; },
    compute,
    [](void *) {},
    [](const ort::Operator *, size_t) { return ort::required; },
    [](const ort::Operator *, size_t) { return ort::required; },
};

} // namespace

ort::Status *add_probe(ort::SessionOptions *options) {
    static ort::OperatorDomain *domain;
    if (!domain) {
        if (ort::Status *failure = ort::create_domain("inferpool", &domain)) {
            return failure;
        }
        if (ort::Status *failure = ort::add_operator(domain, &probe)) {
            return failure;
        }
    }
    return ort::add_domain(options, domain);
}

const char *take_probe_result(bool may_lack_threads) {
    const auto [reached_the_pool, loops] = std::exchange(findings, {});
    if (!reached_the_pool) {
        return "a test allocation did not reach the pool";
    }
    if (loops == LoopDetection::failed ||
        (loops == LoopDetection::no_threads && !may_lack_threads)) {
        return "its parallel loops cannot be recognised, so a refusal would not be safe";
    }
    return nullptr;
}
