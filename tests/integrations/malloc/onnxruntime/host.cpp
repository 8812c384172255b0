// A C++ host of ONNX Runtime, which takes the steps that its arguments name, as NAME or NAME=VALUE.
// Models have a float input "x" of [rows, 64] and an output "y". Each result is a line of JSON.
// It calls the pool only to look at it, or to provoke a refusal.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <dlfcn.h>

#include "inferpool_private.h"
#include "ort.h"

extern "C" const ort::ApiBase *OrtGetApiBase();

using Append = ort::Status *(ort::SessionOptions *, int);
extern "C" [[gnu::weak]] Append OrtSessionOptionsAppendExecutionProvider_CPU,
    OrtSessionOptionsAppendExecutionProvider_Dnnl, OrtSessionOptionsAppendExecutionProvider_CUDA,
    OrtSessionOptionsAppendExecutionProvider_Tensorrt;

namespace {

constexpr int64_t width = 64;
constexpr ort::Function<134, ort::Status *, ort::Session *, ort::Binding **> create_binding{};
constexpr ort::Function<137, ort::Status *, ort::Binding *, ort::Text, ort::Value *> bind_output{};
constexpr ort::Function<166, ort::Status *, void **> create_weights{};
constexpr ort::Function<303, ort::Status *, ort::Env *, const ort::Opaque **, size_t *>
    list_devices{};
constexpr ort::Function<228, ort::Status *, ort::SessionOptions *, ort::Text> add_library{};

ort::Env *env;
ort::MemoryInfo *cpu;
ort::SessionOptions *options;
ort::RunOptions *run_options;
ort::Session *session;
inferpool_pool *pool;
std::atomic<size_t> own_requests;

void check(ort::Status *failure) {
    if (failure) {
        std::fprintf(stderr, "%s\n", ort::message_of(failure));
        std::exit(1);
    }
}

inferpool_private_snapshot snapshot() {
    inferpool_private_snapshot taken{};
    inferpool_private_take_snapshot(pool, &taken);
    return taken;
}

uint64_t live_in_sessions() {
    inferpool_tag tag = 0;
    inferpool_tag_named("onnxruntime", &tag);
    return snapshot().live_by_tag[tag];
}

ort::Value *tensor_on(std::vector<float> &elements) {
    const int64_t shape[] = {int64_t(elements.size()) / width, width};
    ort::Value *value = nullptr;
    check(ort::wrap_tensor(cpu, elements.data(), elements.size() * sizeof(float), shape, 2,
                           ort::float32, &value));
    return value;
}

void report(ort::Status *failure, ort::Value *output, size_t count, int64_t held) {
    if (failure) {
        std::string text = ort::message_of(failure);
        std::replace_if(text.begin(), text.end(), [](char c) { return c == '"' || c < ' '; }, ' ');
        std::printf("{\"error\": \"%s\"}\n", text.c_str());
        ort::release_status(failure);
        return;
    }
    void *data = nullptr;
    check(ort::data_of(output, &data));
    const size_t digest =
        std::hash<std::string_view>{}({static_cast<char *>(data), count * sizeof(float)});
    std::printf("{\"digest\": %zu, \"held\": %ld, \"in_pool\": %d}\n", digest, held,
                inferpool_owns(pool, data));
}

// A run is bound if it has a `y`.
struct Client {
    std::vector<float> x, y;
};

Client client_for(size_t rows, bool is_bound) {
    Client made{std::vector<float>(rows * width), std::vector<float>(is_bound ? rows * width : 0)};
    std::generate(made.x.begin(), made.x.end(), [n = 0]() mutable { return float(n++ % 13) / 7; });
    return made;
}

void serve(Client &client) {
    auto &[x, y] = client;
    const bool is_bound = !y.empty();
    const ort::Text input_name = "x", output_name = "y";
    ort::Value *input = tensor_on(x), *output = is_bound ? tensor_on(y) : nullptr;
    const uint64_t before = live_in_sessions();
    ort::Status *failure = nullptr;
    if (is_bound) {
        ort::Binding *binding = nullptr;
        check(create_binding(session, &binding));
        check(ort::bind_input(binding, input_name, input));
        check(bind_output(binding, output_name, output));
        failure = ort::run_bound(session, run_options, binding);
        ort::release_binding(binding);
    } else {
        failure = ort::run(session, run_options, &input_name, &input, 1, &output_name, 1, &output);
    }
    report(failure, output, x.size(), int64_t(live_in_sessions() - before));
    ort::release_value(output);
    ort::release_value(input);
}

void run(size_t rows, bool is_bound = false) {
    Client client = client_for(rows, is_bound);
    serve(client);
}

// Inputs that arrived in mid-run could take its room, and a bound run is not run again.
void crowd(size_t rows, bool is_bound) {
    std::vector<Client> clients(4, client_for(rows, is_bound));
    std::vector<std::thread> threads;
    for (Client &client : clients) {
        threads.emplace_back([&client] {
            for (int i = 0; i < 4; i++) {
                serve(client);
            }
        });
    }
    for (auto &thread : threads) {
        thread.join();
    }
}

void refuse_each_in_turn(size_t rows) {
    for (uint64_t nth = 1, before = -1; snapshot().stats.refusals != before; nth++) {
        before = snapshot().stats.refusals;
        inferpool_private_refuse_nth(pool, nth, false);
        run(rows);
    }
    inferpool_private_refuse_nth(pool, 0, false);
}

// Around `work`, this thread has a request that holds so many MiB.
void in_request(size_t mib, const std::function<void()> &work) {
    inferpool_request *request = nullptr;
    inferpool_request_begin("outer", 0, &request);
    void *held = nullptr;
    inferpool_allocate(pool, mib << 20, 0, INFERPOOL_UNTAGGED, &held);
    work();
    inferpool_free(pool, held);
    inferpool_request_end(request, INFERPOOL_OK);
}

void terminate_a_waiting_run(size_t rows) {
    std::thread waiter(run, rows, false);
    while (snapshot().stats.requests_waiting == 0) {
        std::this_thread::yield();
    }
    check(ort::set_terminate(run_options));
    waiter.join();
    check(ort::unset_terminate(run_options));
}

void load(const std::string &way, const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    void *weights = nullptr;
    check(create_weights(&weights));
    ort::release_session(session);
    if (way == "load") {
        check(ort::load_file(env, path.c_str(), options, &session));
    } else if (way == "load-without-options") {
        check(ort::load_file(env, path.c_str(), nullptr, &session));
    } else if (way == "load-bytes") {
        check(ort::load_bytes(env, bytes.data(), bytes.size(), options, &session));
    } else if (way == "load-sharing") {
        check(ort::load_file_sharing_weights(env, path.c_str(), options, weights, &session));
    } else {
        check(ort::load_bytes_sharing_weights(env, bytes.data(), bytes.size(), options, weights,
                                              &session));
    }
}

void add_linked_provider(const std::string &name) {
    const std::map<std::string, Append *> functions = {
        {"CPU", OrtSessionOptionsAppendExecutionProvider_CPU},
        {"CUDA", OrtSessionOptionsAppendExecutionProvider_CUDA},
        {"Dnnl", OrtSessionOptionsAppendExecutionProvider_Dnnl},
        {"Tensorrt", OrtSessionOptionsAppendExecutionProvider_Tensorrt},
    };
    check(functions.at(name)(options, 1));
}

// As .NET does: in the library's own handle.
void add_found_provider(const std::string &name) {
    Dl_info runtime{};
    dladdr(reinterpret_cast<void *>(OrtGetApiBase()->version_text), &runtime);
    const std::string symbol = "OrtSessionOptionsAppendExecutionProvider_" + name;
    check(reinterpret_cast<Append *>(dlsym(dlopen(runtime.dli_fname, RTLD_NOW), symbol.c_str()))(
        options, 1));
}

void add_first_device() {
    const ort::Opaque *devices = nullptr;
    size_t count = 0;
    check(list_devices(env, &devices, &count));
    check(ort::add_devices(options, env, devices, 1, nullptr, nullptr, 0));
}

void register_own_allocator() {
    static ort::Allocator own = {
        ort::api_version,
        [](ort::Allocator *, size_t size) {
            own_requests++;
            return std::aligned_alloc(64, (size + 63) / 64 * 64);
        },
        [](ort::Allocator *, void *block) { std::free(block); },
        [](const ort::Allocator *) -> const ort::MemoryInfo * { return cpu; },
    };
    check(ort::register_allocator(env, &own));
}

ort::MemoryInfo *arena_memory() {
    ort::MemoryInfo *memory = nullptr;
    check(ort::create_cpu_memory_info(1, ort::default_memory, &memory));
    return memory;
}

void print_stats() {
    const inferpool_stats stats = snapshot().stats;
    std::printf("{\"waited_ns\": %lu, \"reruns\": %lu, \"refusals\": %lu, \"live\": %lu, "
                "\"own_requests\": %zu}\n",
                stats.waited_ns, stats.reruns, stats.refusals, live_in_sessions(),
                own_requests.load());
}

// A second copy of the runtime must answer for itself.
void compare_with_copy(const std::string &path) {
    auto *entry = dlsym(dlopen(path.c_str(), RTLD_NOW), "OrtGetApiBase");
    const auto *other = reinterpret_cast<const ort::ApiBase *(*)()>(entry)();
    std::printf("{\"distinct\": %d}\n", other != OrtGetApiBase());
}

void take(const std::string &step, const std::string &value) {
    const size_t rows = std::strtoul(value.c_str(), nullptr, 10);
    const std::string key = value.substr(0, value.find('='));
    const std::string entry = value.substr(value.find('=') + 1);
    auto refused_beside_another = [&] {
        in_request(2, [&] {
            inferpool_private_refuse_nth(pool, 2, false);
            std::thread(run, rows, false).join();
        });
    };
    const std::map<std::string, std::function<void()>> steps = {
        {"entry", [&] { check(ort::add_entry(options, key.c_str(), entry.c_str())); }},
        {"run-entry", [&] { check(ort::add_run_entry(run_options, key.c_str(), entry.c_str())); }},
        {"operators", [&] { check(add_library(options, value.c_str())); }},
        {"try-provider",
         [&] {
             ort::release_status(ort::add_provider(options, key.c_str(), nullptr, nullptr, 0));
         }},
        {"linked-provider", [&] { add_linked_provider(value); }},
        {"found-provider", [&] { add_found_provider(value); }},
        {"first-device", add_first_device},
        {"no-arena", [&] { check(ort::disable_arena(options)); }},
        {"set-terminate", [&] { check(ort::set_terminate(run_options)); }},
        {"shared-arena", [&] { check(ort::register_arena(env, arena_memory(), nullptr)); }},
        {"own-allocator", register_own_allocator},
        {"run", [&] { run(rows); }},
        {"run-bound", [&] { run(rows, true); }},
        {"crowd", [&] { crowd(rows, false); }},
        {"crowd-bound", [&] { crowd(rows, true); }},
        {"refuse-each", [&] { refuse_each_in_turn(rows); }},
        {"refuse-beside-another", refused_beside_another},
        {"run-in-request", [&] { in_request(0, [&] { run(rows); }); }},
        {"terminate", [&] { in_request(24, [&] { terminate_a_waiting_run(rows); }); }},
        {"copy", [&] { compare_with_copy(value); }},
        {"stats", print_stats},
    };
    step.rfind("load", 0) == 0 ? load(step, value) : steps.at(step)();
}

} // namespace

int main(int count, char **arguments) {
    inferpool_default(&pool);
    ort::table = OrtGetApiBase()->table_of_version(ort::api_version);
    check(ort::acquire_env(ort::log_fatal, "host", &env));
    check(ort::create_cpu_memory_info(ort::device_allocator, ort::default_memory, &cpu));
    check(ort::create_options(&options));
    check(ort::set_threads(options, 2));
    check(ort::add_entry(options, "session.intra_op.allow_spinning", "0"));
    check(ort::create_run_options(&run_options));
    for (int i = 1; i < count; i++) {
        const std::string argument = arguments[i];
        take(argument.substr(0, argument.find('=')), argument.substr(argument.find('=') + 1));
    }
    ort::release_session(session);
    ort::release_env(env);
}
