// The way in. ONNX Runtime hands its C interface to libraries of operators, so the shim is one.
// Its only operator proves the hook from inside a real session.
#include <utility>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "shim.h"

namespace {

struct Findings {
    bool reached_the_pool = false;
    Lesson loops = Lesson::failed;
};

thread_local Findings findings;

bool reaches_the_pool(ort::KernelContext *context) {
    const uint64_t before = requests_on_this_thread();
    const int64_t length = 1;
    ort::Value *output = nullptr;
    // A refusal is proof too.
    ort::release_status(ort::allocate_output(context, 0, &length, 1, &output));
    return requests_on_this_thread() > before;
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

} // namespace

SHIM_EXPORT ort::Status *RegisterCustomOps(ort::SessionOptions *options, const ort::ApiBase *base) {
    ort::table = base->table_of_version(ort::api_version);
    ort::Status *failure = prepare_allocator();
    return failure ? failure : add_probe(options);
}

// What this thread's latest probe found: null, or the problem.
SHIM_EXPORT const char *shim_take_probe_result(bool may_lack_threads) {
    const auto [reached_the_pool, loops] = std::exchange(findings, {});
    if (!reached_the_pool) {
        return "a test allocation did not reach the pool";
    }
    if (loops == Lesson::failed || (loops == Lesson::no_threads && !may_lack_threads)) {
        return "its parallel loops cannot be recognised, so a refusal would not be safe";
    }
    return nullptr;
}

// Sets whether this thread treats denormal numbers as zero, and returns whether it did before.
SHIM_EXPORT bool shim_flush_denormals([[maybe_unused]] bool flush) {
#ifdef __x86_64__
    constexpr unsigned flush_bits = 0x8040; // of inputs and of results
    const unsigned before = _mm_getcsr();
    _mm_setcsr(flush ? before | flush_bits : before & ~flush_bits);
    return (before & flush_bits) != 0;
#else
    return false;
#endif
}
