#include "base/shard.h"

_Atomic uint8_t shard_table[1 << SHARD_TABLE_SHIFT];

size_t shard_assign(_Atomic uint8_t *entry) {
    static atomic_size_t threads_seen;
    size_t shard_index = threads_seen++ % SHARD_COUNT;
    *entry = (uint8_t)(shard_index + 1);
    return shard_index;
}
