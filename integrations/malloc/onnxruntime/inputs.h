// What a run's inputs tell of the memory that it will need.
#ifndef INFERPOOL_ORT_INPUTS_H
#define INFERPOOL_ORT_INPUTS_H

#include <map>
#include <string>
#include <vector>

#include "inferpool_requests.h"
#include "onnxruntime/native/ort.h"

struct Input {
    std::vector<int64_t> lengths;
    bool is_tensor = false;
};

using Inputs = std::map<std::string, Input>;

// Whatever is wrong with a value is for the run to report.
Input describe_input(const ort::Value *value);

inferpool_private_shape shape_of(const Inputs &inputs);
// Such as " ids=4x64 scale=scalar".
std::string label_of(const Inputs &inputs);

uint64_t digest(uint64_t so_far, std::string_view bytes);

#endif
