// The environment has one place for a shared CPU allocator, and the program has first claim to it.
#include "host.h"

namespace {

bool program_shares;
size_t offers;
ort::Env *offered_in;

void withdraw() {
    if (offered_in) {
        ort::release_status(
            ort::unregister_allocator(offered_in, pool_allocator.info(&pool_allocator)));
        offered_in = nullptr;
    }
}

template <size_t Slot, typename... Arguments>
void hook_registration(ort::Function<Slot, ort::Status *, Arguments...> original) {
    replace(
        original, +[](Arguments... arguments) {
            {
                const auto lock = lock_records();
                program_shares = true;
                withdraw();
            }
            return decltype(original){}(arguments...);
        });
}

} // namespace

void hook_sharing(uint32_t version) {
    hook_registration(ort::register_allocator);
    hook_registration(ort::register_arena);
    hook_registration(ort::register_provider_arena);
    if (version >= ort::device_allocators_since) {
        hook_registration(ort::register_device_allocator);
    }
}

bool program_shares_allocators() {
    return program_shares;
}

Offer::Offer(ort::Env *env) {
    const auto lock = lock_records();
    offers++;
    if (!offered_in && !program_shares &&
        ort::succeeds(ort::register_allocator(env, &pool_allocator))) {
        offered_in = env;
    }
}

Offer::~Offer() {
    const auto lock = lock_records();
    if (--offers == 0) {
        withdraw();
    }
}
