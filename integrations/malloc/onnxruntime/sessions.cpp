// Putting each new session on the pool.
#include <atomic>
#include <unordered_map>

#include "host.h"
#include "inferpool_private.h"

namespace {

using Sessions = std::unordered_map<const ort::Session *, SessionFacts>;

uint64_t serials;
inferpool_pool *pool;
std::atomic<bool> has_begun_self_test;
std::atomic<bool> has_passed_self_test;
thread_local bool is_loading;

// A load is never refused: its temporary copy of the model can pass a limit that the model fits in.
bool survives_refusal() {
    return has_passed_self_test && !is_loading && refusal_is_caught();
}

// Returns null, or the reason why it cannot.
const char *open_pool() {
    const auto lock = lock_records();
    if (pool) {
        return nullptr;
    }
    if (!ort::succeeds(prepare_allocator())) {
        return "it cannot describe the CPU's memory";
    }
    const char *problem = enable_allocator(survives_refusal);
    if (!problem) {
        inferpool_default(&pool);
    }
    return problem;
}

bool wants_the_pool(const ort::SessionOptions *options) {
    auto lock = lock_records();
    const char *reason = reason_to_leave_alone(options);
    lock.unlock();
    if (reason) {
        say_left_alone(reason);
        return false;
    }
    const char *problem = open_pool();
    if (problem) {
        warn("ONNX Runtime keeps its own allocator", problem);
    }
    return !problem;
}

// Only after a session of the program's, since the first of all decides how denormals are treated.
void self_test_once(ort::Env *env) {
    auto lock = lock_records();
    const bool is_due = !program_shares_allocators() && !has_begun_self_test.exchange(true);
    lock.unlock();
    if (!is_due) {
        return;
    }
    if (const char *problem = run_self_test(env)) {
        warn("runs of ONNX Runtime are served past any limit", problem);
    } else {
        has_passed_self_test = true;
    }
}

// The options that one session is made with.
class PooledOptions {
  public:
    PooledOptions() = default;
    PooledOptions(const PooledOptions &) = delete;
    PooledOptions &operator=(const PooledOptions &) = delete;
    ~PooledOptions() {
        ort::release_options(copy);
    }

    ort::Status *make_from(const ort::SessionOptions *given) {
        const auto lock = lock_records();
        // Older releases leave custom operators out of a copy.
        if (has_custom_operators(given)) {
            options = const_cast<ort::SessionOptions *>(given);
            return ask_for_the_pool(options);
        }
        ort::Status *failure = given ? ort::copy_options(given, &copy) : ort::create_options(&copy);
        options = copy;
        return failure ? failure : ask_for_the_pool(options);
    }

    [[nodiscard]] const ort::SessionOptions *get() const {
        return options;
    }

  private:
    ort::SessionOptions *options = nullptr;
    ort::SessionOptions *copy = nullptr;
};

template <typename Load>
ort::Status *load_on_the_pool(ort::Env *env, const ort::SessionOptions *given, Load load) {
    PooledOptions options;
    if (ort::Status *failure = options.make_from(given)) {
        return failure;
    }
    inferpool_private_model_loading(pool);
    const PoolRegistration registration(env);
    is_loading = true;
    ort::Status *failure = load(options.get());
    if (!failure) {
        self_test_once(env);
    }
    is_loading = false;
    inferpool_private_model_loaded(pool);
    return failure;
}

template <typename Load>
ort::Status *create(ort::Env *env, const ort::SessionOptions *given, ort::Session **made,
                    Load load) {
    const bool is_pooled = env && wants_the_pool(given);
    ort::Status *failure = is_pooled ? load_on_the_pool(env, given, load) : load(given);
    if (!failure) {
        const auto lock = lock_records();
        lasting<Sessions>()[*made] = {++serials, is_pooled, !has_custom_operators(given)};
    }
    return failure;
}

// `Model` is a path, or bytes and their count.
template <const auto &Load, typename... Model>
ort::Status *load_alone(ort::Env *env, Model... model, const ort::SessionOptions *given,
                        ort::Session **made) {
    return create(env, given, made,
                  [&](auto *options) { return Load(env, model..., options, made); });
}

template <const auto &Load, typename... Model>
ort::Status *load_sharing_weights(ort::Env *env, Model... model, const ort::SessionOptions *given,
                                  ort::Opaque weights, ort::Session **made) {
    return create(env, given, made,
                  [&](auto *options) { return Load(env, model..., options, weights, made); });
}

void release(ort::Session *session) {
    auto lock = lock_records();
    const auto record = lasting<Sessions>().extract(session);
    lock.unlock();
    ort::release_session(session);
    if (record && record.mapped().is_pooled) {
        inferpool_private_model_dropped(pool);
    }
}

} // namespace

void hook_sessions() {
    replace(ort::release_session, release);
    replace(ort::load_file, &load_alone<ort::load_file, ort::Text>);
    replace(ort::load_bytes, &load_alone<ort::load_bytes, ort::Opaque, size_t>);
    replace(ort::load_file_sharing_weights,
            &load_sharing_weights<ort::load_file_sharing_weights, ort::Text>);
    replace(ort::load_bytes_sharing_weights,
            &load_sharing_weights<ort::load_bytes_sharing_weights, ort::Opaque, size_t>);
}

SessionFacts facts_of(const ort::Session *session) {
    auto lock = lock_records();
    const auto found = lasting<Sessions>().find(session);
    if (found != lasting<Sessions>().end()) {
        return found->second;
    }
    lock.unlock();
    warn("an ONNX Runtime session keeps its own allocator",
         "it was made by another call than CreateSession and its variants");
    return {};
}
