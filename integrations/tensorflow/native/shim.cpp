/* The entry points for _hook.py, which never calls two at once. */
#include <stdexcept>

#include "allocator.h"
#include "kernel_guard.h"
#include "kit/failures.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

bool is_registered;

void prove() {
    uint64_t before = allocations_on_this_thread();
    make_test_tensor(64);
    if (allocations_on_this_thread() == before)
        throw std::runtime_error("a test tensor did not reach the pool");
}

} // namespace

EXPORT bool inferpool_tensorflow_is_registered() {
    return is_registered;
}

/* NULL, or the reason why not. */
EXPORT const char *inferpool_tensorflow_install() {
    static std::string reason;
    try {
        if (!is_registered)
            register_allocator(pool_methods);
        is_registered = true;
        guard_kernels();
        use_pool();
        prove();
        return nullptr;
    } catch (const std::exception &error) {
        use_system();
        reason = error.what();
        return reason.c_str();
    }
}

EXPORT void inferpool_tensorflow_uninstall() {
    use_system();
}

/* The message of the latest refusal of a size in this range, or NULL. */
EXPORT const char *inferpool_tensorflow_refused_xla(uint64_t least, uint64_t most) {
    static thread_local char message[KIT_MESSAGE_BYTES];
    return kit_refused_between(least, most, message) ? message : nullptr;
}
