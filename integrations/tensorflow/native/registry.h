/* Registering a tsl::Allocator with TensorFlow. */
#ifndef INFERPOOL_TENSORFLOW_REGISTRY_H
#define INFERPOOL_TENSORFLOW_REGISTRY_H

#include <cstddef>
#include <cstdint>
#include <string>

/* The leading fields of tsl::AllocationAttributes. */
struct AllocationAttributes {
    bool retries;
    bool caller_logs_failure; /* set by the kernel contexts, which turn null into a status */
};

/* The leading fields of tsl::AllocatorStats. */
struct Usage {
    int64_t allocations;
    int64_t bytes;
    int64_t peak_bytes;
};

/* The methods of tsl::Allocator that the shim overrides. */
struct AllocatorMethods {
    std::string (*name)(void *self);
    void *(*allocate)(void *self, size_t alignment, size_t size);
    void *(*allocate_with)(void *self, size_t alignment, size_t size,
                           const AllocationAttributes *attributes);
    void (*deallocate)(void *self, void *block);
    Usage (*usage)();
    bool (*reset_usage)(void *self);
};

/* Makes these methods TensorFlow's CPU allocator for good. Throws the reason why it cannot. */
void register_allocator(const AllocatorMethods &methods);

/* Has TensorFlow's own code make and delete a tensor. */
void make_test_tensor(size_t size);

#endif
