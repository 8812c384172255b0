// The environment has one place for a shared CPU allocator. One of the program's own making has
// first claim to it. A shared arena has none: onnxruntime-genai registers one that it never uses.
#include "host.h"

namespace {

bool program_shares;
size_t offers;
ort::Env *offered_in;

void vacate(ort::Env *env) {
    // This fails when there is none, which is as good.
    ort::release_status(ort::unregister_allocator(env, pool_allocator.info(&pool_allocator)));
}

void offer(ort::Env *env) {
    if (env && !offered_in && !program_shares) {
        vacate(env);
        offered_in = ort::succeeds(ort::register_allocator(env, &pool_allocator)) ? env : nullptr;
    }
}

void withdraw() {
    if (offered_in) {
        vacate(offered_in);
        offered_in = nullptr;
    }
}

// Another thread may be loading a session.
template <bool HasClaim, size_t Slot, typename... Arguments>
void hook_registration(ort::Function<Slot, ort::Status *, Arguments...> original) {
    auto registration = [](Arguments... arguments) {
        auto lock = lock_records();
        ort::Env *interrupted = offered_in;
        withdraw();
        program_shares |= HasClaim;
        lock.unlock(); // a provider may call back
        ort::Status *failure = decltype(original){}(arguments...);
        lock.lock();
        if (interrupted && offers) {
            withdraw();
            offer(interrupted);
        }
        return failure;
    };
    replace(original, +registration);
}

} // namespace

void hook_sharing(uint32_t version) {
    hook_registration<false>(ort::register_arena);
    hook_registration<false>(ort::register_provider_arena);
    hook_registration<true>(ort::register_allocator);
    if (version >= ort::device_allocators_since) {
        hook_registration<true>(ort::register_device_allocator);
    }
}

bool program_shares_allocators() {
    return program_shares;
}

Offer::Offer(ort::Env *env) {
    const auto lock = lock_records();
    offers++;
    offer(env);
}

Offer::~Offer() {
    const auto lock = lock_records();
    if (--offers == 0) {
        withdraw();
    }
}
