#include "base/ranges.h"

#include "base/bits.h"
#include "base/machine.h"
#include "base/os.h"

AddressRun ranges_reserve(size_t wanted, size_t needed) {
    needed = round_up(needed, machine.frame);
    for (size_t size = larger(wanted, needed);; size = larger(size / 2, needed)) {
        size = round_up(size, machine.frame);
        uintptr_t start = os_reserve(size + machine.page, machine.frame);
        if (start || size == needed)
            return (AddressRun){start, start ? size : 0};
    }
}

void ranges_unreserve(AddressRun run) {
    if (run.size)
        os_unmap(run.start, run.size + machine.page);
}

bool ranges_open(uintptr_t start, size_t size) {
    return os_make_writable(start, size + machine.page);
}

static void set_slot(Ranges *ranges, size_t slot, uint64_t packed) {
    ranges->packed[slot] = packed;
    if (ranges->shown)
        ranges->shown[slot] = packed;
}

bool ranges_add(Ranges *ranges, AddressRun run, void *metadata) {
    size_t slot = 0;
    while (slot < MAX_RANGES && ranges->metadata[slot])
        slot++;
    if (slot == MAX_RANGES)
        return false;
    ranges->metadata[slot] = metadata;
    set_slot(ranges, slot, (uint64_t)(run.start >> RANGE_SHIFT) << 32 | run.size >> RANGE_SHIFT);
    ranges->count = larger(ranges->count, slot + 1);
    return true;
}

void ranges_remove(Ranges *ranges, size_t slot) {
    AddressRun run = ranges_at(ranges, slot);
    set_slot(ranges, slot, 0);
    ranges->metadata[slot] = NULL;
    uintptr_t start = run.start, end = run.start + run.size + machine.page;
    for (const AddressRun *lost; (lost = ranges_lost_within(ranges, start, end - start));) {
        os_unmap(start, lost->start - start);
        start = lost->start + lost->size;
    }
    os_unmap(start, end - start);
}

size_t ranges_overlap(const Ranges *ranges, uintptr_t start, size_t size) {
    size_t overlap = 0;
    for (size_t slot = 0, count = ranges_count(ranges); slot < count; slot++) {
        AddressRun run = ranges_at(ranges, slot);
        overlap +=
            excess_over(smaller(start + size, run.start + run.size), larger(start, run.start));
    }
    return overlap;
}

bool ranges_can_lose(const Ranges *ranges) {
    return ranges->lost_count < MAX_LOST_RUNS;
}

void ranges_lose(Ranges *ranges, AddressRun run) {
    ranges->lost[ranges->lost_count] = run;
    ranges->lost_count++;
}

const AddressRun *ranges_lost_within(const Ranges *ranges, uintptr_t start, size_t size) {
    const AddressRun *lowest = NULL;
    for (size_t i = 0, count = ranges->lost_count; i < count; i++) {
        const AddressRun *lost = &ranges->lost[i];
        bool overlaps = lost->start < start + size && start < lost->start + lost->size;
        if (overlaps && (!lowest || lost->start < lowest->start))
            lowest = lost;
    }
    return lowest;
}
