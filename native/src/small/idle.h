/* A shard's latest freed blocks of each size, which the next allocations take without a search and
 * while they are in the CPU's cache. A slab counts an idle block as live, so call small_free_idle
 * for exact figures. Under the shard's lock. */
#ifndef SMALL_IDLE_H
#define SMALL_IDLE_H

#include "small/small.h"

/* For 1 to LARGE_MIN - 1 bytes. */
static inline bool small_take_idle(Shard *shard, size_t size, inferpool_tag tag, NewBlock *made) {
    size_t size_class = size_class_of(size);
    if (!shard->idle_counts[size_class])
        return false;
    IdleSlot slot = shard->idle[size_class][--shard->idle_counts[size_class]];
    *slot.record = (SlotRecord){(uint16_t)size, (uint8_t)tag, SLOT_LIVE};
    bump(&shard->usage.live, size);
    shard->usage.live_by_tag[tag] += size;
    shard->reuses++;
    *made = (NewBlock){.start = slot.start, .capacity = size_of_class(size_class)};
    return true;
}

/* Fails if no live block starts at `address`, if enough of its size are idle, or if the shared
 * estimate of live bytes must be lowered. */
static inline bool small_leave_idle(Shard *shard, const Slab *slab, uintptr_t address) {
    size_t slot = slab_slot_at(slab, address), size_class = slab->size_class;
    size_t count = shard->idle_counts[size_class];
    SlotRecord *record = &slab->records[slot], was = *record;
    if (was.state == SLOT_UNUSED || slab_slot_start(slab, slot) != address ||
        count >= slab->most_idle || peek(&shard->usage.live) - was.size < shard->publish_below)
        return false;
    *record = (SlotRecord){0};
    shard->idle[size_class][count] = (IdleSlot){address, record};
    shard->idle_counts[size_class] = (uint8_t)(count + 1);
    bump(&shard->usage.live, -(size_t)was.size);
    shard->usage.live_by_tag[was.tag] -= was.size;
    return true;
}

#endif
