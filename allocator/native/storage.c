#include "storage.h"

#include <stdlib.h>

/* A small block doubles. A large one grows without a copy, so short steps cost little, and
 * they keep the capacity within about 3% of the size. */
#define DOUBLING_ENDS_AT ((size_t)1 << 20)
#define LARGE_STEP_DIVISOR 32
/* For growth along an inner axis, which moves the data: each byte moves about eight times. */
#define MOVING_STEP_DIVISOR 8

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t next_capacity(size_t capacity, bool moves_data) {
    size_t doubling = smaller(capacity, DOUBLING_ENDS_AT);
    size_t fraction = capacity / (moves_data ? MOVING_STEP_DIVISOR : LARGE_STEP_DIVISOR);
    return capacity + (doubling > fraction ? doubling : fraction);
}

/* Spare capacity that nobody asked for takes at most half of the room left under the limit.
 * `held` is what the block is charged already. */
static size_t affordable(inferpool_pool *pool, size_t held, size_t needed, size_t wanted) {
    inferpool_stats stats = {.struct_size = sizeof stats};
    if (wanted <= needed || inferpool_get_stats(pool, &stats, NULL, 0) != INFERPOOL_OK) {
        return needed;
    }
    uint64_t charged = stats.capacity_bytes - held + needed;
    uint64_t room = stats.limit_bytes > charged ? stats.limit_bytes - charged : 0;
    return needed + smaller(wanted - needed, room / 2);
}

static inferpool_status take_block(tensor_storage *storage, inferpool_tag tag, size_t size,
                                   bool zeroed) {
    if (!zeroed) {
        return inferpool_allocate_at_least(storage->pool, size, 0, tag, &storage->address,
                                           &storage->capacity);
    }
    inferpool_status status =
        inferpool_allocate_zeroed(storage->pool, size, 0, tag, &storage->address);
    if (status == INFERPOOL_OK) {
        storage->capacity = inferpool_usable_size(storage->pool, storage->address);
    }
    return status;
}

inferpool_status storage_allocate(tensor_storage *storage, inferpool_pool *pool, inferpool_tag tag,
                                  size_t needed, size_t wanted, bool zeroed) {
    storage->pool = pool;
    size_t size = affordable(pool, 0, needed, wanted);
    inferpool_status status = take_block(storage, tag, size, zeroed);
    if (status != INFERPOOL_OK && size > needed) {
        status = take_block(storage, tag, needed, zeroed);
    }
    if (status == INFERPOOL_OK) {
        atomic_init(&storage->holders, 1);
        inferpool_retain(pool);
    }
    return status;
}

inferpool_status storage_grow(tensor_storage *storage, size_t needed, bool moves_data) {
    inferpool_pool *pool = storage->pool;
    size_t wanted = next_capacity(storage->capacity, moves_data);
    size_t size = affordable(pool, storage->capacity, needed, wanted);
    inferpool_status status = inferpool_reallocate(pool, size, &storage->address);
    if (status != INFERPOOL_OK && size > needed) {
        status = inferpool_reallocate(pool, needed, &storage->address);
    }
    if (status == INFERPOOL_OK) {
        storage->capacity = inferpool_usable_size(pool, storage->address);
    }
    return status;
}

bool storage_is_shared(tensor_storage *storage) {
    return atomic_load(&storage->holders) > 1;
}

tensor_storage *storage_hold(tensor_storage *storage) {
    atomic_fetch_add(&storage->holders, 1);
    return storage;
}

void storage_drop(tensor_storage *storage) {
    if (storage && atomic_fetch_sub(&storage->holders, 1) == 1) {
        inferpool_free(storage->pool, storage->address);
        inferpool_release(storage->pool);
        free(storage);
    }
}
