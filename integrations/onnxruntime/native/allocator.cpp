// The allocator that ONNX Runtime calls, and how a refusal gets back to the program.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "kit/catching.h"
#include "shim.h"

namespace {

constexpr size_t alignment = 64;
#ifdef __aarch64__
constexpr size_t overrun = 30; // a quantized GEMM reads this far past its input
#else
constexpr size_t overrun = 0;
#endif

kit_account account;
ort::MemoryInfo *memory_info;
std::atomic<bool> enabled;
std::atomic<kit_survives *> survives_refusal;
thread_local uint64_t allocations;

// ONNX Runtime never checks for a null block, but it turns an exception into the run's error.
class Refusal : public std::bad_alloc {
  public:
    explicit Refusal(const char *message) {
        std::snprintf(text, sizeof text, "%s", message);
    }
    const char *what() const noexcept override {
        return text;
    }

  private:
    char text[1024];
};

void *allocate_from_system(size_t size) {
    void *block = nullptr;
    if (posix_memalign(&block, alignment, size) != 0) {
        throw std::bad_alloc();
    }
    return block;
}

void *allocate(ort::Allocator * /*self*/, size_t size) {
    if (size == 0) {
        return nullptr; // as the runtime's own allocators do
    }
    size = size > SIZE_MAX - overrun ? SIZE_MAX : size + overrun;
    allocations++;
    if (!enabled) {
        return allocate_from_system(size);
    }
    void *block = nullptr;
    if (kit_allocate(&account, size, alignment, 0, survives_refusal, &block, nullptr) !=
        INFERPOOL_OK) {
        throw Refusal(inferpool_last_error());
    }
    return block;
}

void release(ort::Allocator * /*self*/, void *block) {
    if (inferpool_owns(account.pool, block)) {
        inferpool_free(account.pool, block);
    } else {
        std::free(block);
    }
}

const ort::MemoryInfo *describe(const ort::Allocator * /*self*/) {
    return memory_info;
}

} // namespace

ort::Allocator pool_allocator = {ort::api_version, allocate, release, describe};

ort::Status *prepare_allocator() {
    if (memory_info) {
        return nullptr;
    }
    return ort::create_cpu_memory_info(ort::device_allocator, ort::default_memory, &memory_info);
}

uint64_t allocations_on_this_thread() {
    return allocations;
}

// A throw from a loop's body strands the other threads: the process hangs or crashes.
bool refusal_is_caught() {
    return !in_parallel_loop() && kit_throw_is_caught(nullptr);
}

const char *enable_allocator(kit_survives *survives) {
    const char *problem = kit_open_account(&account, "onnxruntime");
    survives_refusal = survives;
    enabled = !problem;
    return problem;
}

// A session keeps its allocator for life, so it is this allocator that turns to the system.
void disable_allocator() {
    enabled = false;
}
