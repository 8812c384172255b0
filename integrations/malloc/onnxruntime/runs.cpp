// Under a limit each synchronous run is a request, and in a profile it is a mark.
#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>
#include <utility>

#include "host.h"
#include "inferpool_private.h"
#include "inferpool_trace.h"
#include "inputs.h"

namespace {

// A binding does not tell what is bound to it.
using Bindings = std::unordered_map<const ort::Binding *, Inputs>;
using Request = std::unique_ptr<inferpool_request, decltype(&inferpool_private_request_close)>;

constexpr char run_name[] = "onnxruntime run";

struct Run {
    const ort::RunOptions *options;
    uint64_t kind;
    bool may_rerun;
    Inputs inputs{};
};

bool runs_are_watched() {
    return inferpool_private_admission_is_on() || inferpool_private_trace_is_on();
}

inferpool_private_request_spec spec_of(const Run &run) {
    inferpool_private_request_spec spec{};
    std::memcpy(spec.name, run_name, sizeof run_name);
    spec.kind = run.kind;
    spec.shape = shape_of(run.inputs);
    spec.automatic = spec.on_thread = true;
    spec.rerun = run.may_rerun;
    spec.context = const_cast<ort::RunOptions *>(run.options);
    spec.is_cancelled = [](void *options, bool) {
        return is_terminated(static_cast<const ort::RunOptions *>(options));
    };
    return spec;
}

inferpool_status outcome_of(const ort::Status *failure) {
    if (!failure) {
        return INFERPOOL_OK;
    }
    const char *refusal = std::strstr(ort::message_of(failure), "inferpool: refused ");
    return refusal && inferpool_private_has_refused(refusal) ? INFERPOOL_ERROR_LIMIT
                                                             : INFERPOOL_ERROR_ARGUMENT;
}

// Adds the pool's latest message to the run's error, if it has one.
ort::Status *with_verdict(ort::Status *failure) {
    if (!failure) {
        return ort::create_status(ort::failure, inferpool_last_error());
    }
    const std::string text = std::string(ort::message_of(failure)) + "\n" + inferpool_last_error();
    const int code = ort::code_of(failure);
    ort::release_status(failure);
    return ort::create_status(code, text.c_str());
}

template <typename Call> ort::Status *call_marked(const Run &run, Call call) {
    if (!inferpool_private_trace_is_on()) {
        return call();
    }
    const std::string name = run_name + label_of(run.inputs);
    const uint64_t mark = inferpool_private_trace_begin_mark(name.data(), name.size(), 0);
    ort::Status *failure = call();
    if (mark) {
        inferpool_private_trace_end_mark(mark);
    }
    return failure;
}

template <typename Call> ort::Status *call_as_request(const Run &run, Call call) {
    const inferpool_private_request_spec spec = spec_of(run);
    const Request request(
        inferpool_private_admission_is_on()
            ? inferpool_private_request_open(&spec, inferpool_private_request_of_thread())
            : nullptr,
        inferpool_private_request_close);
    if (!request) {
        return call_marked(run, call);
    }
    ort::Status *failure = nullptr;
    auto attempt = [&] {
        ort::release_status(std::exchange(failure, call_marked(run, call)));
        return outcome_of(failure);
    };
    inferpool_private_request_run(
        request.get(), [](void *work) { return (*static_cast<decltype(attempt) *>(work))(); },
        &attempt);
    const bool has_verdict = inferpool_private_request_verdict(request.get()) != INFERPOOL_OK;
    return has_verdict ? with_verdict(failure) : failure;
}

ort::Status *run_plain(ort::Session *session, const ort::RunOptions *options,
                       const ort::Text *input_names, const ort::Value *const *inputs,
                       size_t input_count, const ort::Text *output_names, size_t output_count,
                       ort::Value **outputs) {
    const SessionFacts facts = facts_of(session);
    auto call = [&] {
        return ort::run(session, run_options_for(facts, options), input_names, inputs, input_count,
                        output_names, output_count, outputs);
    };
    if (!facts.is_pooled || !runs_are_watched()) {
        return call();
    }
    // An output that the caller has given may be one of its inputs, as a KV cache is.
    const bool writes_to_caller =
        std::any_of(outputs, outputs + output_count, [](ort::Value *given) { return given; });
    Run run{options, facts.serial, facts.is_repeatable && !writes_to_caller};
    for (size_t i = 0; i < input_count; i++) {
        run.inputs[input_names[i] ? input_names[i] : ""] = describe_input(inputs[i]);
    }
    // The outputs asked for decide how much of the graph's work is kept.
    for (size_t i = 0; i < output_count; i++) {
        run.kind = digest(run.kind, output_names[i] ? output_names[i] : "");
    }
    return call_as_request(run, call);
}

Inputs inputs_of(const ort::Binding *binding) {
    const auto lock = lock_records();
    const auto found = lasting<Bindings>().find(binding);
    return found == lasting<Bindings>().end() ? Inputs{} : found->second;
}

ort::Status *run_bound(ort::Session *session, const ort::RunOptions *options,
                       const ort::Binding *binding) {
    const SessionFacts facts = facts_of(session);
    auto call = [&] { return ort::run_bound(session, run_options_for(facts, options), binding); };
    if (!facts.is_pooled || !runs_are_watched()) {
        return call();
    }
    return call_as_request({options, digest(facts.serial, {}), false, inputs_of(binding)}, call);
}

ort::Status *bind_input(ort::Binding *binding, ort::Text name, const ort::Value *value) {
    ort::Status *failure = ort::bind_input(binding, name, value);
    if (!failure && runs_are_watched()) {
        Input input = describe_input(value);
        const auto lock = lock_records();
        lasting<Bindings>()[binding][name] = std::move(input);
    }
    return failure;
}

template <const auto &Original> void forget_inputs(ort::Binding *binding) {
    {
        const auto lock = lock_records();
        lasting<Bindings>().erase(binding);
    }
    Original(binding);
}

} // namespace

void hook_runs() {
    replace(ort::run, run_plain);
    replace(ort::run_bound, run_bound);
    replace(ort::bind_input, bind_input);
    replace(ort::clear_inputs, forget_inputs<ort::clear_inputs>);
    replace(ort::release_binding, forget_inputs<ort::release_binding>);
}
