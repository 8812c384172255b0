// Running the probe, which must have seen the runtime's parallel loops before any refusal is safe.
#include <string>

#include "host.h"

namespace {

// Protobuf, for numbers and lengths below 128.
std::string field(int number, char value) {
    return {static_cast<char>(number << 3), value};
}

std::string field(int number, const std::string &bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// y = Probe(x)
std::string probe_model() {
    const std::string floats = field(2, field(1, field(1, ort::float32)));
    const std::string node =
        field(1, "x") + field(2, "y") + field(4, "Probe") + field(7, "inferpool");
    const std::string graph = field(1, node) + field(2, "probe") +
                              field(11, field(1, "x") + floats) + field(12, field(1, "y") + floats);
    const std::string ir_version = field(1, 8);
    const std::string operator_set = field(1, "inferpool") + field(2, 1);
    return ir_version + field(7, graph) + field(8, operator_set);
}

bool set_up(ort::SessionOptions *options, const char *block_base) {
    const auto lock = lock_records();
    return ort::succeeds(ask_for_the_pool(options)) && ort::succeeds(add_probe(options)) &&
           ort::succeeds(ort::set_threads(options, 2)) &&
           ort::succeeds(ort::set_log_level(options, ort::log_fatal)) &&
           ort::succeeds(ort::add_entry(options, "session.intra_op.allow_spinning", "0")) &&
           ort::succeeds(ort::add_entry(options, "session.dynamic_block_base", block_base));
}

void run_once(ort::Session *session) {
    float element = 0;
    const int64_t length = 1;
    const ort::Text input_name = "x";
    const ort::Text output_name = "y";
    ort::Value *input = nullptr;
    ort::Value *output = nullptr;
    if (ort::succeeds(ort::wrap_tensor(pool_allocator.info(&pool_allocator), &element,
                                       sizeof element, &length, 1, ort::float32, &input))) {
        ort::release_status(
            ort::run(session, nullptr, &input_name, &input, 1, &output_name, 1, &output));
    }
    ort::release_value(output);
    ort::release_value(input);
}

const char *probe(ort::Env *env, const char *block_base) {
    const std::string model = probe_model();
    ort::SessionOptions *options = nullptr;
    ort::Session *session = nullptr;
    if (ort::succeeds(ort::create_options(&options)) && set_up(options, block_base) &&
        ort::succeeds(ort::load_bytes(env, model.data(), model.size(), options, &session))) {
        run_once(session);
    }
    ort::release_session(session);
    ort::release_options(options);
    return take_probe_result(false);
}

} // namespace

const char *run_self_test(ort::Env *env) {
    // The program did not ask for these sessions, so they must not be reported.
    ort::release_status(ort::disable_telemetry(env));
    // Parallel loops share out their work in one of two ways, each with its own code.
    const char *problem = probe(env, "0");
    return problem ? problem : probe(env, "1");
}
