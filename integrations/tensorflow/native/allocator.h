/* The allocator that TensorFlow calls. It cannot be removed, only switched off. */
#ifndef INFERPOOL_TENSORFLOW_ALLOCATOR_H
#define INFERPOOL_TENSORFLOW_ALLOCATOR_H

#include "registry.h"

extern const AllocatorMethods pool_methods;

/* Sends new allocations to the default pool. Throws the reason why it cannot. */
void use_pool();
/* Sends new allocations to the system. */
void use_system();
/* How many of this thread's allocations have gone to the pool. */
uint64_t allocations_on_this_thread();

#endif
