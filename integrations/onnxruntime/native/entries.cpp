// Python's way in. ONNX Runtime hands its C interface to libraries of operators, so the shim is
// one.
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "shim.h"

SHIM_EXPORT ort::Status *RegisterCustomOps(ort::SessionOptions *options, const ort::ApiBase *base) {
    ort::table = base->table_of_version(ort::api_version);
    ort::Status *failure = prepare_allocator();
    return failure ? failure : add_probe(options);
}

SHIM_EXPORT const char *shim_enable() {
    return enable_allocator(refusal_is_caught);
}

SHIM_EXPORT void shim_disable() {
    disable_allocator();
}

SHIM_EXPORT const char *shim_take_probe_result(bool may_lack_threads) {
    return take_probe_result(may_lack_threads);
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
