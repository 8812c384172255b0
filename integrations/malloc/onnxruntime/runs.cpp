// Under a limit each synchronous run is a request, and in a profile it is a mark.
#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>

#include "host.h"
#include "inferpool_trace.h"
#include "inputs.h"

namespace {

// A binding does not tell what is bound to it.
using Bindings = std::unordered_map<const ort::Binding *, Inputs>;
using Place = std::unique_ptr<inferpool_request, decltype(&inferpool_private_request_close)>;

constexpr char run_name[] = "onnxruntime run";

struct Run {
    const ort::RunOptions *options;
    uint64_t kind;
    bool may_rerun;
    Inputs inputs{};
};

bool runs_are_watched() {
    return inferpool_private_takes_turns() || inferpool_private_trace_is_on();
}

inferpool_private_order order_for(const Run &run) {
    inferpool_private_order order{};
    std::memcpy(order.name, run_name, sizeof run_name);
    order.kind = run.kind;
    order.shape = shape_of(run.inputs);
    order.contents = contents_of(run.inputs);
    order.automatic = order.blocks = true;
    order.rerun = run.may_rerun;
    return order;
}

// Still WAITING if the run was called off.
inferpool_private_stage await_turn(inferpool_request *request, const ort::RunOptions *options) {
    auto waits = [&] {
        return inferpool_private_request_stage(request) == INFERPOOL_PRIVATE_WAITING;
    };
    while (waits() && !is_terminated(options)) {
        const uint32_t seen = inferpool_private_review_turns();
        if (waits()) {
            inferpool_private_await_turns(seen);
        }
    }
    return inferpool_private_request_take_up(request);
}

inferpool_private_ending ending_of(const ort::Status *failure) {
    if (!failure) {
        return INFERPOOL_PRIVATE_SERVED;
    }
    const bool is_refusal = std::strstr(ort::message_of(failure), "inferpool: refused ");
    return is_refusal ? INFERPOOL_PRIVATE_REFUSED : INFERPOOL_PRIVATE_DROPPED;
}

// Adds whether it was busy or too large to the run's error, if it has one.
ort::Status *explained(const inferpool_request *request, ort::Status *failure) {
    inferpool_private_request_explain(request);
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

template <typename Call> ort::Status *call_in_turn(const Run &run, Call call) {
    Place place(nullptr, inferpool_private_request_close);
    if (inferpool_private_takes_turns() && !inferpool_private_thread_has_request()) {
        const inferpool_private_order order = order_for(run);
        place.reset(inferpool_private_request_open(&order));
    }
    while (place) {
        inferpool_private_stage stage = await_turn(place.get(), run.options);
        if (stage == INFERPOOL_PRIVATE_WAITING) {
            place.reset();
            break; // the runtime reports that it was called off
        }
        if (stage > INFERPOOL_PRIVATE_OVER) {
            return explained(place.get(), nullptr);
        }
        ort::Status *failure = call_marked(run, call);
        stage = inferpool_private_request_leave(place.get(), ending_of(failure));
        if (stage != INFERPOOL_PRIVATE_WAITING) {
            return stage > INFERPOOL_PRIVATE_OVER ? explained(place.get(), failure) : failure;
        }
        ort::release_status(failure);
    }
    return call_marked(run, call);
}

ort::Status *run_plain(ort::Session *session, const ort::RunOptions *options,
                       const ort::Text *input_names, const ort::Value *const *inputs,
                       size_t input_count, const ort::Text *output_names, size_t output_count,
                       ort::Value **outputs) {
    auto call = [&] {
        return ort::run(session, options, input_names, inputs, input_count, output_names,
                        output_count, outputs);
    };
    const SessionFacts facts = facts_of(session);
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
    return call_in_turn(run, call);
}

Inputs inputs_of(const ort::Binding *binding) {
    const auto lock = lock_records();
    const auto found = lasting<Bindings>().find(binding);
    return found == lasting<Bindings>().end() ? Inputs{} : found->second;
}

ort::Status *run_bound(ort::Session *session, const ort::RunOptions *options,
                       const ort::Binding *binding) {
    auto call = [&] { return ort::run_bound(session, options, binding); };
    const SessionFacts facts = facts_of(session);
    if (!facts.is_pooled || !runs_are_watched()) {
        return call();
    }
    return call_in_turn({options, digest(facts.serial, {}), false, inputs_of(binding)}, call);
}

ort::Status *bind_input(ort::Binding *binding, ort::Text name, const ort::Value *value) {
    ort::Status *failure = ort::bind_input(binding, name, value);
    if (!failure && runs_are_watched()) {
        Input input = describe_input(value);
        // The caller may change a bound input's values before each run.
        input.contents = INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE;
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
