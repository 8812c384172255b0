// The environment has room for one shared CPU allocator. A custom one from the program is kept.
// A shared arena is replaced: onnxruntime-genai registers one that it never uses.
#include "host.h"

namespace {

bool program_shares;
size_t registrations;
ort::Env *registered_in;

void unregister_any(ort::Env *env) {
    // This fails when there is none, which is fine.
    ort::release_status(ort::unregister_allocator(env, pool_allocator.info(&pool_allocator)));
}

void register_pool(ort::Env *env) {
    if (env && !registered_in && !program_shares) {
        unregister_any(env);
        registered_in =
            ort::succeeds(ort::register_allocator(env, &pool_allocator)) ? env : nullptr;
    }
}

void unregister_pool() {
    if (registered_in) {
        unregister_any(registered_in);
        registered_in = nullptr;
    }
}

// Another thread may be loading a session.
template <bool IsCustom, size_t Slot, typename... Arguments>
void hook_registration(ort::Function<Slot, ort::Status *, Arguments...> original) {
    auto registration = [](Arguments... arguments) {
        auto lock = lock_records();
        ort::Env *interrupted = registered_in;
        unregister_pool();
        program_shares |= IsCustom;
        lock.unlock(); // a provider may call back
        ort::Status *failure = decltype(original){}(arguments...);
        lock.lock();
        if (interrupted && registrations) {
            unregister_pool();
            register_pool(interrupted);
        }
        return failure;
    };
    replace(original, +registration);
}

} // namespace

void hook_shared_allocator(uint32_t version) {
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

PoolRegistration::PoolRegistration(ort::Env *env) {
    const auto lock = lock_records();
    registrations++;
    register_pool(env);
}

PoolRegistration::~PoolRegistration() {
    const auto lock = lock_records();
    if (--registrations == 0) {
        unregister_pool();
    }
}
