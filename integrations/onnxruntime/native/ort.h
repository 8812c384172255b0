// The little of ONNX Runtime's C interface that the shim uses. A test holds it to the real header.
#ifndef INFERPOOL_ORT_H
#define INFERPOOL_ORT_H

#include <cstddef>
#include <cstdint>

namespace ort {

struct Env;
struct KernelContext;
struct MemoryInfo;
struct OperatorDomain;
struct SessionOptions;
struct Status; // null means success
struct Value;

// The first version that lets an operator run a parallel loop.
constexpr uint32_t api_version = 17;

constexpr int device_allocator = 0;
constexpr int default_memory = 0;
constexpr int log_warnings = 2;
constexpr int float32 = 1;
constexpr int required = 0;

struct ApiBase {
    void *const *(*table_of_version)(uint32_t version);
};

// Later versions append optional functions, and do not always check `version` before they look.
using Absent = const void *[64];

struct Allocator {
    uint32_t version;
    void *(*allocate)(Allocator *self, size_t size);
    void (*free)(Allocator *self, void *block);
    const MemoryInfo *(*info)(const Allocator *self);
    Absent later{};
};

struct Operator {
    uint32_t version;
    void *(*create_kernel)(const Operator *self, const void *api, const void *info);
    const char *(*name)(const Operator *self);
    const char *(*provider)(const Operator *self);
    int (*input_type)(const Operator *self, size_t index);
    size_t (*input_count)(const Operator *self);
    int (*output_type)(const Operator *self, size_t index);
    size_t (*output_count)(const Operator *self);
    void (*compute)(void *kernel, KernelContext *context);
    void (*destroy_kernel)(void *kernel);
    int (*input_kind)(const Operator *self, size_t index);
    int (*output_kind)(const Operator *self, size_t index);
    Absent later{};
};

// The runtime's functions. Later versions only append to this table.
inline void *const *table = nullptr;

template <size_t Slot, typename Result, typename... Arguments> struct Function {
    static constexpr size_t slot = Slot;

    Result operator()(Arguments... arguments) const {
        return reinterpret_cast<Result (*)(Arguments...)>(table[Slot])(arguments...);
    }
};

using LoopBody = void (*)(void *state, size_t index);

constexpr Function<2, const char *, const Status *> message_of{};
constexpr Function<3, Status *, int, const char *, Env **> acquire_env{};
constexpr Function<26, Status *, const char *, OperatorDomain **> create_domain{};
constexpr Function<27, Status *, OperatorDomain *, const Operator *> add_operator{};
constexpr Function<28, Status *, SessionOptions *, OperatorDomain *> add_domain{};
constexpr Function<69, Status *, int, int, MemoryInfo **> create_cpu_memory_info{};
constexpr Function<91, Status *, KernelContext *, size_t, const int64_t *, size_t, Value **>
    allocate_output{};
constexpr Function<92, void, Env *> release_env{};
constexpr Function<93, void, Status *> release_status{};
constexpr Function<176, Status *, Env *, Allocator *> register_allocator{};
constexpr Function<177, Status *, Env *, const MemoryInfo *> unregister_allocator{};
constexpr Function<274, Status *, const KernelContext *, LoopBody, size_t, size_t, void *>
    parallel_for{};

} // namespace ort

#endif
