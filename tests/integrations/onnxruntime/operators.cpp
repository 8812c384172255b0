// A user's own library of operators. `Double` gives y = 2x for 64 floats, and takes scratch memory
// from the session's allocator in each iteration of a parallel loop.
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "ort.h"

namespace {

constexpr int64_t length = 64;
constexpr size_t iterations = 2;

constexpr ort::Function<51, ort::Status *, const ort::Value *, float **> data_of{};
constexpr ort::Function<90, ort::Status *, ort::KernelContext *, size_t, ort::Value **> input_of{};
constexpr ort::Function<253, ort::Status *, ort::KernelContext *, ort::MemoryInfo *,
                        ort::Allocator **>
    allocator_of{};
constexpr ort::Function<132, void, ort::Allocator *> release_allocator{};

ort::MemoryInfo *cpu;

struct Work {
    ort::Allocator *allocator = nullptr;
    float *x = nullptr;
    float *y = nullptr;
    std::atomic<size_t> started{0};
};

void double_a_part(void *state, size_t part) {
    auto &work = *static_cast<Work *>(state);
    // Waiting puts one iteration on the calling thread and one on a worker, if one is to be had.
    work.started++;
    for (int waited = 0; waited < 50 && work.started < iterations; waited++) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    auto *scratch = static_cast<float *>(work.allocator->allocate(work.allocator, sizeof(float)));
    for (size_t i = part; i < length; i += iterations) {
        *scratch = work.x[i];
        work.y[i] = 2 * *scratch;
    }
    work.allocator->free(work.allocator, scratch);
}

void check(ort::Status *status) {
    if (status) {
        const std::runtime_error error(ort::message_of(status));
        ort::release_status(status);
        throw std::runtime_error(error);
    }
}

void compute(void * /*kernel*/, ort::KernelContext *context) {
    Work work;
    ort::Value *value = nullptr;
    check(input_of(context, 0, &value));
    check(data_of(value, &work.x));
    check(ort::allocate_output(context, 0, &length, 1, &value));
    check(data_of(value, &work.y));
    check(allocator_of(context, cpu, &work.allocator));
    check(ort::parallel_for(context, double_a_part, iterations, 0, &work));
    release_allocator(work.allocator);
}

ort::Operator make_operator() {
    ort::Operator made{};
    made.version = 1;
    made.name = [](const ort::Operator *) { return "Double"; };
    made.provider = [](const ort::Operator *) -> const char * { return nullptr; };
    made.input_count = made.output_count = [](const ort::Operator *) -> size_t { return 1; };
    made.input_type = made.output_type = [](const ort::Operator *, size_t) { return ort::float32; };
    made.input_kind =
        made.output_kind = [](const ort::Operator *, size_t) { return ort::required; };
    made.create_kernel = [](const ort::Operator *, const void *, const void *) -> void * {
        return nullptr;
    };
    made.destroy_kernel = [](void *) {};
    made.compute = compute;
    return made;
}

} // namespace

extern "C" ort::Status *RegisterCustomOps(ort::SessionOptions *options, const ort::ApiBase *base) {
    static const ort::Operator doubling = make_operator();
    ort::table = base->table_of_version(ort::api_version);
    ort::OperatorDomain *domain = nullptr;
    check(ort::create_cpu_memory_info(ort::device_allocator, ort::default_memory, &cpu));
    check(ort::create_domain("tests", &domain));
    check(ort::add_operator(domain, &doubling));
    return ort::add_domain(options, domain);
}
