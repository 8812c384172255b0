#include "base/lane.h"

_Atomic uint8_t lane_table[1 << LANE_TABLE_SHIFT];

size_t lane_deal(_Atomic uint8_t *entry) {
    static atomic_size_t threads_seen;
    size_t lane = threads_seen++ % LANE_COUNT;
    *entry = (uint8_t)(lane + 1);
    return lane;
}
