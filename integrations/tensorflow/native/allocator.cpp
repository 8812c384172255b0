#include "allocator.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "kernel_guard.h"
#include "kit/allocation.h"
#include "xla.h"

namespace {

kit_account account;
std::atomic<bool> is_on;

thread_local uint64_t thread_allocations;
thread_local bool name_gives_reason;

/* For tf.config.experimental.get_memory_info: TensorFlow's share of the pool. */
std::atomic<int64_t> allocations, held_bytes, peak_bytes;

void count_allocation(int64_t capacity) {
    allocations++;
    int64_t held = held_bytes += capacity;
    int64_t peak = peak_bytes;
    while (peak < held && !peak_bytes.compare_exchange_weak(peak, held)) {
    }
}

Usage usage() {
    return {allocations, held_bytes, peak_bytes};
}

bool reset_usage(void *) {
    allocations = 0;
    peak_bytes = held_bytes.load();
    return true;
}

/* Under --malloc this block may come from the pool too, and `deallocate` then frees it there. The
 * alignment of 64 keeps malloc from offsetting it by 16 bytes. */
void *from_system(size_t alignment, size_t size) {
    void *block = nullptr;
    if (posix_memalign(&block, std::max<size_t>(alignment, 64), size) != 0)
        return nullptr;
    inferpool_pool *pool = account.pool;
    if (pool && inferpool_owns(pool, block))
        count_allocation(static_cast<int64_t>(inferpool_usable_size(pool, block)));
    return block;
}

void *report_failure(inferpool_status status, size_t size, bool is_kernel) {
    if (is_kernel)
        unwind_unchecked_kernel(size, inferpool_last_error());
    else if (is_called_by_xla())
        note_xla_failure(status, size);
    name_gives_reason = true;
    return nullptr;
}

void *allocate_with(void *, size_t alignment, size_t size, const AllocationAttributes *attributes) {
    name_gives_reason = false; /* before 2.22, XLA does not call name() after a failure */
    forget_xla_failure();
    if (!is_on)
        return from_system(alignment, size);
    thread_allocations++;
    void *block = nullptr;
    size_t capacity = 0;
    /* Only kernels and XLA survive a null block. The rest of TensorFlow would write through it. */
    bool is_kernel = attributes->caller_logs_failure;
    kit_survives *survives = is_kernel ? kernel_survives_refusal : is_called_by_xla;
    inferpool_status status =
        kit_allocate(&account, size, alignment, 0, survives, &block, &capacity);
    if (status != INFERPOOL_OK)
        return report_failure(status, size, is_kernel);
    count_allocation(static_cast<int64_t>(capacity));
    return block;
}

void *allocate(void *self, size_t alignment, size_t size) {
    const AllocationAttributes unchecked{};
    return allocate_with(self, alignment, size, &unchecked);
}

void deallocate(void *, void *block) {
    if (is_spurious_xla_free())
        return;
    inferpool_pool *owner = account.pool;
    if (!owner || !inferpool_owns(owner, block))
        return std::free(block);
    held_bytes -= static_cast<int64_t>(inferpool_usable_size(owner, block));
    inferpool_free(owner, block);
}

/* TensorFlow ends its out-of-memory message with the allocator's name, asked for on the same
 * thread right after the failure. That is the one way to get the pool's reason into it. */
std::string name(void *) {
    return std::exchange(name_gives_reason, false) ? inferpool_last_error() : "inferpool";
}

} // namespace

const AllocatorMethods pool_methods = {name,       allocate, allocate_with,
                                       deallocate, usage,    reset_usage};

void use_pool() {
    if (const char *problem = kit_open_account(&account, "tensorflow"))
        throw std::runtime_error(problem);
    is_on = true;
}

void use_system() {
    is_on = false;
}

uint64_t allocations_on_this_thread() {
    return thread_allocations;
}
