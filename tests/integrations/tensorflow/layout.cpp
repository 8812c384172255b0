/* Compiles only if the shim's declarations agree with TensorFlow's headers. */
#include "registry.h"
#include "tensorflow/core/framework/allocator.h"

#define SAME_FIELD(Ours, our_field, Theirs, their_field)                                           \
    static_assert(offsetof(Ours, our_field) == offsetof(Theirs, their_field) &&                    \
                  sizeof(Ours::our_field) == sizeof(Theirs::their_field))

SAME_FIELD(AllocationAttributes, caller_logs_failure, tsl::AllocationAttributes,
           allocation_will_be_logged);
SAME_FIELD(Usage, allocations, tsl::AllocatorStats, num_allocs);
SAME_FIELD(Usage, bytes, tsl::AllocatorStats, bytes_in_use);
SAME_FIELD(Usage, peak_bytes, tsl::AllocatorStats, peak_bytes_in_use);
