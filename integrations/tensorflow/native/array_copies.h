/* Some ops share a NumPy array that is 64-byte aligned and copy any other. glibc's large blocks
 * never are, and the pool's always, so a result would follow later writes to the array. */
#ifndef INFERPOOL_TENSORFLOW_ARRAY_COPIES_H
#define INFERPOOL_TENSORFLOW_ARRAY_COPIES_H

#include "inferpool.h"

/* From now on TensorFlow copies the arrays that lie in this pool. */
void copy_arrays_of(const inferpool_pool *pool);

#endif
