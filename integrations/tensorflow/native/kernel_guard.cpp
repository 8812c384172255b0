#include "kernel_guard.h"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <typeinfo>
#include <utility>

#include "kit/libraries.h"
#include "kit/patching.h"
#include "symbols.h"

namespace {

/* tensorflow::OpKernel, of which only the dynamic type matters. */
struct Kernel {
    virtual ~Kernel() = default;
};

/* No std::exception, so that no handler inside a kernel takes it. */
struct OutOfMemory {
    std::string message;
};

constexpr const char *compute_name =
    "_ZN10tensorflow16ThreadPoolDevice7ComputeEPNS_8OpKernelEPNS_15OpKernelContextE";

struct {
    void (*compute)(void *device, Kernel *kernel, void *context);
    void *(*new_status)();
    void (*set_status)(void *status, int code, const char *message);
    void (*delete_status)(void *status);
    void (*fail)(void *context, void *status);
} tensorflow;

thread_local Kernel *running_kernel;

void fail_op(void *context, const std::string &message) {
    constexpr int resource_exhausted = 8;
    void *status = tensorflow.new_status();
    tensorflow.set_status(status, resource_exhausted, message.c_str());
    tensorflow.fail(context, status);
    tensorflow.delete_status(status);
}

/* Kernels nest, and exceptions of their own may pass through. */
class Running {
    Kernel *outer;

  public:
    explicit Running(Kernel *kernel) : outer(std::exchange(running_kernel, kernel)) {
    }
    ~Running() {
        running_kernel = outer;
    }
};

void guarded_compute(void *device, Kernel *kernel, void *context) {
    Running running(kernel);
    try {
        tensorflow.compute(device, kernel, context);
    } catch (const OutOfMemory &failure) {
        fail_op(context, failure.message);
    }
}

/* Builds with CUDA use a subclass as their CPU device. */
std::vector<Slot *> compute_slots() {
    std::vector<void *> tables = definitions("_ZTVN10tensorflow16ThreadPoolDeviceE");
    if (tables.empty())
        unknown_layout("no CPU device");
    for (void *table : definitions("_ZTVN10tensorflow22GPUCompatibleCPUDeviceE"))
        tables.push_back(table);
    std::vector<Slot *> slots;
    for (void *address : tables) {
        VirtualTable table(address);
        slots.push_back(table.first + table.index_of(compute_name));
    }
    return slots;
}

} // namespace

void guard_kernels() {
    bind(tensorflow.compute, compute_name);
    bind(tensorflow.new_status, "TF_NewStatus");
    bind(tensorflow.set_status, "TF_SetStatus");
    bind(tensorflow.delete_status, "TF_DeleteStatus");
    bind(tensorflow.fail, "TF_OpKernelContext_Failure");
    static const std::vector<Slot *> slots = compute_slots();
    for (Slot *slot : slots)
        if (!kit_write_slot(slot, as_slot(guarded_compute)))
            throw std::system_error(errno, std::generic_category(), "cannot guard the CPU device");
}

bool kernel_survives_refusal() {
    if (!running_kernel) /* one of TensorFlow's asynchronous kernels */
        return true;
    kit_library home = kit_library_at(reinterpret_cast<uintptr_t>(&typeid(*running_kernel)));
    return kit_library_is_named(home, "libtensorflow_") ||
           kit_library_is_named(home, "lib_pywrap_tensorflow") ||
           kit_library_is_named(home, "_pywrap_tensorflow");
}

void unwind_unchecked_kernel(size_t size, const char *reason) {
    if (!running_kernel)
        return;
    const char *type = typeid(*running_kernel).name();
    if (!std::strstr(type, "Mkl"))
        return;
    /* NOLINTNEXTLINE(bugprone-std-exception-baseclass) */
    throw OutOfMemory{"OOM when allocating " + std::to_string(size) + " bytes: " + reason};
}
