// Putting the allocator in the environment of Python's sessions, and taking it out again.
#include <cstring>
#include <string>
#include <typeinfo>

#include "shim.h"

namespace {

const char *take_message(ort::Status *status) {
    static thread_local std::string message;
    if (!status) {
        return nullptr;
    }
    message = ort::message_of(status);
    ort::release_status(status);
    return message.c_str();
}

ort::Status *replace_allocator(ort::Env *env, bool with_pool) {
    // This fails when there is none, which is fine.
    ort::release_status(ort::unregister_allocator(env, pool_allocator.info(&pool_allocator)));
    return with_pool ? ort::register_allocator(env, &pool_allocator) : nullptr;
}

// Up to 1.22 the Python package has an environment that the C interface does not hand out.
// Those releases' session objects start like this, with a shared pointer to it.
struct OldSession {
    const void *virtual_table;
    void *environment;
    const void *environment_counts;
};

bool type_name_has(const void *object, const char *part) {
    const auto *virtual_table = *static_cast<const std::type_info *const *const *>(object);
    return std::strstr(virtual_table[-1]->name(), part) != nullptr;
}

} // namespace

// These two return null, or the reason why they failed.

SHIM_EXPORT const char *shim_share(bool with_pool) {
    ort::Env *env = nullptr;
    ort::Status *status = ort::acquire_env(ort::log_warnings, "Default", &env);
    if (!status) {
        status = replace_allocator(env, with_pool);
        ort::release_env(env);
    }
    return take_message(status);
}

SHIM_EXPORT const char *shim_share_through_session(bool with_pool, OldSession *session) {
    if (!type_name_has(session, "PyInferenceSession") ||
        !type_name_has(session->environment_counts, "Environment")) {
        return "this build lays out its sessions differently from the released ones";
    }
    // There, the C interface's environment is nothing but a pointer to the real one.
    auto *env = reinterpret_cast<ort::Env *>(&session->environment);
    return take_message(replace_allocator(env, with_pool));
}
