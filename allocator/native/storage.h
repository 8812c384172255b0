/* A block of the pool, shared by a tensor and its exports. Nothing here needs Python, so the
 * last holder may let go on any thread, even after the interpreter has shut down. */
#ifndef INFERPOOL_TENSOR_STORAGE_H
#define INFERPOOL_TENSOR_STORAGE_H

#include <stdatomic.h>

#include "inferpool.h"

typedef struct tensor_storage {
    atomic_size_t holders;
    inferpool_pool *pool;
    void *address;
    size_t capacity;
} tensor_storage;

/* Takes `needed` bytes or fails, and up to `wanted` if the pool can spare them. */
inferpool_status storage_allocate(tensor_storage *storage, inferpool_pool *pool, inferpool_tag tag,
                                  size_t needed, size_t wanted, bool zeroed);
/* Only for the sole holder: the address may change. One that `moves_data` after each growth gets
 * longer steps. */
inferpool_status storage_grow(tensor_storage *storage, size_t needed, bool moves_data);

bool storage_is_shared(tensor_storage *storage);
tensor_storage *storage_hold(tensor_storage *storage);
/* The last holder frees the block, and `storage` itself with free(). */
void storage_drop(tensor_storage *storage);

#endif
