#include "inputs.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace {

double elements_in(const Input &input) {
    return std::accumulate(input.lengths.begin(), input.lengths.end(), 1.0,
                           [](double count, int64_t length) { return count * double(length); });
}

} // namespace

uint64_t digest(uint64_t so_far, std::string_view bytes) {
    constexpr uint64_t odd = 0x9e3779b97f4a7c15;
    return so_far * odd + std::hash<std::string_view>{}(bytes);
}

Input describe_input(const ort::Value *value) {
    Input input;
    int is_tensor = 0;
    ort::Layout *layout = nullptr;
    if (!value || !ort::succeeds(ort::is_tensor(value, &is_tensor)) || !is_tensor ||
        !ort::succeeds(ort::layout_of(value, &layout))) {
        return input;
    }
    size_t rank = 0;
    ort::release_status(ort::rank_of(layout, &rank));
    input.lengths.resize(rank);
    ort::release_status(ort::lengths_of(layout, input.lengths.data(), rank));
    ort::release_layout(layout);
    input.is_tensor = true;
    return input;
}

inferpool_private_shape shape_of(const Inputs &inputs) {
    inferpool_private_shape shape{};
    size_t axes = 0;
    for (const auto &[name, input] : inputs) {
        shape.size += input.is_tensor ? elements_in(input) : 0;
        // Past the last axis they start again from the first, and add up.
        for (const int64_t length : input.lengths) {
            uint32_t &axis = shape.axes[axes++ % INFERPOOL_PRIVATE_AXES];
            axis += static_cast<uint32_t>(std::min<int64_t>(length, UINT32_MAX - axis));
        }
    }
    return shape;
}

std::string label_of(const Inputs &inputs) {
    std::string label;
    for (const auto &[name, input] : inputs) {
        std::string shape;
        for (const int64_t length : input.lengths) {
            shape.append(shape.empty() ? "" : "x").append(std::to_string(length));
        }
        if (input.is_tensor) {
            label.append(" ").append(name).append("=").append(shape.empty() ? "scalar" : shape);
        }
    }
    return label;
}
