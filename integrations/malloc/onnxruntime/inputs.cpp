#include "inputs.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace {

constexpr double few_elements = 16;

double elements_in(const Input &input) {
    return std::accumulate(input.lengths.begin(), input.lengths.end(), 1.0,
                           [](double count, int64_t length) { return count * double(length); });
}

// 0 for the types that lengths and scales do not come in.
size_t element_size(int type) {
    switch (type) {
    case ort::boolean:
        return 1;
    case ort::float32:
    case ort::int32:
        return 4;
    case ort::float64:
    case ort::int64:
        return 8;
    default:
        return 0;
    }
}

const char *data_on_cpu(const ort::Value *value) {
    const ort::MemoryInfo *memory = nullptr;
    int device = -1;
    void *data = nullptr;
    if (ort::succeeds(ort::memory_of(value, &memory))) {
        ort::device_kind_of(memory, &device);
    }
    if (device == ort::cpu) {
        ort::release_status(ort::data_of(value, &data));
    }
    return static_cast<const char *>(data);
}

uint64_t read_contents(const ort::Value *value, int type, double elements) {
    if (elements == 0 || elements > few_elements) {
        return digest(type, {});
    }
    const size_t size = element_size(type) * static_cast<size_t>(elements);
    const char *data = size ? data_on_cpu(value) : nullptr;
    return data ? digest(type, {data, size}) : INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE;
}

} // namespace

uint64_t digest(uint64_t so_far, std::string_view bytes) {
    constexpr uint64_t odd = 0x9e3779b97f4a7c15;
    return (so_far * odd + std::hash<std::string_view>{}(bytes)) | uint64_t{1} << 63;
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
    int type = 0;
    ort::release_status(ort::rank_of(layout, &rank));
    input.lengths.resize(rank);
    ort::release_status(ort::lengths_of(layout, input.lengths.data(), rank));
    ort::release_status(ort::element_type_of(layout, &type));
    ort::release_layout(layout);
    input.is_tensor = true;
    input.contents = read_contents(value, type, elements_in(input));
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

uint64_t contents_of(const Inputs &inputs) {
    uint64_t contents = digest(0, {});
    for (const auto &[name, input] : inputs) {
        if (input.contents == INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE) {
            return input.contents;
        }
        contents = digest(contents + input.contents, name);
    }
    return contents;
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
