// The little of ONNX Runtime's C interface that the hooks use. A test holds it to the real header.
#ifndef INFERPOOL_ORT_H
#define INFERPOOL_ORT_H

#include <cstddef>
#include <cstdint>

namespace ort {

struct Binding;
struct Env;
struct KernelContext;
struct Layout;
struct MemoryInfo;
struct OperatorDomain;
struct RunOptions;
struct Session;
struct SessionOptions;
struct Status; // null means success
struct Value;
using Opaque = const void *; // only ever passed on

// The first version that lets an operator run a parallel loop.
constexpr uint32_t api_version = 17;

constexpr int device_allocator = 0;
constexpr int cpu = 0;
constexpr int default_memory = 0;
constexpr int log_warnings = 2;
constexpr int log_fatal = 4;
constexpr int failure = 1;
constexpr int float32 = 1;
constexpr int int32 = 6;
constexpr int int64 = 7;
constexpr int boolean = 9;
constexpr int float64 = 11;
constexpr int required = 0;

struct ApiBase {
    void *const *(*table_of_version)(uint32_t version);
    const char *(*version_text)();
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

using Text = const char *;

constexpr Function<0, Status *, int, Text> create_status{};
constexpr Function<1, int, const Status *> code_of{};
constexpr Function<2, Text, const Status *> message_of{};
constexpr Function<93, void, Status *> release_status{};

// The environment and its shared allocators.
constexpr Function<3, Status *, int, Text, Env **> acquire_env{};
constexpr Function<6, Status *, const Env *> disable_telemetry{};
constexpr Function<92, void, Env *> release_env{};
constexpr Function<69, Status *, int, int, MemoryInfo **> create_cpu_memory_info{};
constexpr Function<176, Status *, Env *, Allocator *> register_allocator{};
constexpr Function<177, Status *, Env *, const MemoryInfo *> unregister_allocator{};
constexpr Function<144, Status *, Env *, const MemoryInfo *, Opaque> register_arena{};
constexpr Function<259, Status *, Env *, Text, const MemoryInfo *, Opaque, Opaque, Opaque, size_t>
    register_provider_arena{};
constexpr uint32_t device_allocators_since = 23;
constexpr Function<375, Status *, Env *, Opaque, int, int, Opaque, Allocator **>
    register_device_allocator{};

// Operators.
constexpr Function<26, Status *, Text, OperatorDomain **> create_domain{};
constexpr Function<27, Status *, OperatorDomain *, const Operator *> add_operator{};
constexpr Function<28, Status *, SessionOptions *, OperatorDomain *> add_domain{};
constexpr Function<91, Status *, KernelContext *, size_t, const int64_t *, size_t, Value **>
    allocate_output{};
constexpr Function<274, Status *, const KernelContext *, LoopBody, size_t, size_t, void *>
    parallel_for{};

// A session's options.
constexpr Function<10, Status *, SessionOptions **> create_options{};
constexpr Function<12, Status *, const SessionOptions *, SessionOptions **> copy_options{};
constexpr Function<100, void, SessionOptions *> release_options{};
constexpr Function<17, Status *, SessionOptions *> disable_patterns{};
constexpr Function<19, Status *, SessionOptions *> disable_arena{};
constexpr Function<22, Status *, SessionOptions *, int> set_log_level{};
constexpr Function<24, Status *, SessionOptions *, int> set_threads{};
constexpr Function<130, Status *, SessionOptions *, Text, Text> add_entry{};
constexpr Function<238, Status *, const SessionOptions *, Text, char *, size_t *> read_entry{};
constexpr Function<152, Status *, SessionOptions *, Opaque> add_cuda{};
constexpr Function<204, Status *, SessionOptions *, Opaque> add_cuda_v2{};
constexpr Function<153, Status *, SessionOptions *, Opaque> add_rocm{};
constexpr Function<159, Status *, SessionOptions *, Opaque> add_tensorrt{};
constexpr Function<170, Status *, SessionOptions *, Opaque> add_tensorrt_v2{};
constexpr Function<209, Status *, SessionOptions *, Opaque> add_migraphx{};
constexpr Function<220, Status *, SessionOptions *, Opaque> add_cann{};
constexpr Function<216, Status *, SessionOptions *, Text, Opaque, Opaque, size_t> add_provider{};
constexpr Function<239, Status *, SessionOptions *, Opaque> add_dnnl{};
constexpr Function<154, Status *, SessionOptions *, Opaque> add_openvino{};
constexpr uint32_t devices_since = 22;
constexpr Function<304, Status *, SessionOptions *, Env *, const Opaque *, size_t, Opaque, Opaque,
                   size_t>
    add_devices{};
constexpr Function<312, Text, Opaque> provider_of_device{};

// Sessions.
constexpr Function<7, Status *, Env *, Text, const SessionOptions *, Session **> load_file{};
constexpr Function<8, Status *, Env *, Opaque, size_t, const SessionOptions *, Session **>
    load_bytes{};
constexpr Function<168, Status *, Env *, Text, const SessionOptions *, Opaque, Session **>
    load_file_sharing_weights{};
constexpr Function<169, Status *, Env *, Opaque, size_t, const SessionOptions *, Opaque, Session **>
    load_bytes_sharing_weights{};
constexpr Function<95, void, Session *> release_session{};

// Runs.
constexpr Function<9, Status *, Session *, const RunOptions *, const Text *, const Value *const *,
                   size_t, const Text *, size_t, Value **>
    run{};
constexpr Function<133, Status *, Session *, const RunOptions *, const Binding *> run_bound{};
constexpr Function<136, Status *, Binding *, Text, const Value *> bind_input{};
constexpr Function<141, void, Binding *> clear_inputs{};
constexpr Function<135, void, Binding *> release_binding{};
constexpr Function<260, Status *, Session *, const RunOptions *, Opaque, Opaque, size_t, Opaque,
                   size_t, Opaque, Opaque, Opaque>
    run_async{};

// A run's options.
constexpr Function<39, Status *, RunOptions **> create_run_options{};
constexpr Function<40, Status *, RunOptions *, int> set_run_verbosity{};
constexpr Function<41, Status *, RunOptions *, int> set_run_log_level{};
constexpr Function<42, Status *, RunOptions *, Text> set_run_tag{};
constexpr Function<165, Status *, RunOptions *, Text, Text> add_run_entry{};
constexpr Function<46, Status *, RunOptions *> set_terminate{};
constexpr Function<47, Status *, RunOptions *> unset_terminate{};
constexpr Function<97, void, RunOptions *> release_run_options{};
constexpr uint32_t adapters_since = 20;
constexpr Function<283, Status *, RunOptions *, Opaque> add_run_adapter{};
constexpr uint32_t run_streams_since = 24;
constexpr Function<413, void, RunOptions *, Opaque> set_run_stream{};
constexpr size_t last_slot = set_run_stream.slot;

// Values.
constexpr Function<49, Status *, const MemoryInfo *, void *, size_t, const int64_t *, size_t, int,
                   Value **>
    wrap_tensor{};
constexpr Function<50, Status *, const Value *, int *> is_tensor{};
constexpr Function<51, Status *, const Value *, void **> data_of{};
constexpr Function<65, Status *, const Value *, Layout **> layout_of{};
constexpr Function<60, Status *, const Layout *, int *> element_type_of{};
constexpr Function<61, Status *, const Layout *, size_t *> rank_of{};
constexpr Function<62, Status *, const Layout *, int64_t *, size_t> lengths_of{};
constexpr Function<99, void, Layout *> release_layout{};
constexpr Function<194, Status *, const Value *, const MemoryInfo **> memory_of{};
constexpr Function<225, void, const MemoryInfo *, int *> device_kind_of{};
constexpr Function<96, void, Value *> release_value{};

// For a call whose failure needs no message.
inline bool succeeds(Status *status) {
    release_status(status);
    return !status;
}

} // namespace ort

#endif
