/* Many of TensorFlow's oneDNN kernels go on after a failed allocation, and crash. The guard
 * stands between the CPU device and its kernels, so that an exception can end such a kernel. */
#ifndef INFERPOOL_TENSORFLOW_KERNEL_GUARD_H
#define INFERPOOL_TENSORFLOW_KERNEL_GUARD_H

#include <cstddef>

/* Installs the guard, once and for good. Throws the reason why it cannot. */
void guard_kernels();

/* Whether the kernel that is asking for a tensor is TensorFlow's own. A custom op may not check. */
bool kernel_survives_refusal();

/* If this thread runs such a kernel, unwinds it and fails its op with ResourceExhaustedError. */
void unwind_unchecked_kernel(size_t size, const char *reason);

#endif
