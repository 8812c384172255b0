#include "small/depot.h"

#include "base/checkers.h"
#include "base/os.h"

/* Ranges start small and double, because their records are mapped in full. */
#define FIRST_RANGE_SIZE ((size_t)64 << 20)
#define MOST_DOUBLINGS 8
#define PARTS_OF_ADDRESS_LIMIT 32

static SlabRange *map_records(AddressRun run) {
    size_t count = run.size >> SLAB_SHIFT;
    size_t headers = round_up(sizeof(SlabRange) + count * sizeof(Slab), machine.page);
    SlabRange *range = os_map(headers + count * RECORD_BYTES);
    if (!range)
        return NULL;
    range->start = run.start;
    range->count = count;
    range->metadata_size = headers + count * RECORD_BYTES;
    range->records = (SlotRecord *)((char *)range + headers);
    return range;
}

static SlabRange *add_range(Depot *depot) {
    size_t wanted = FIRST_RANGE_SIZE << smaller(ranges_count(&depot->ranges), MOST_DOUBLINGS);
    AddressRun run =
        ranges_reserve(machine_address_share(wanted, PARTS_OF_ADDRESS_LIMIT), SLAB_SIZE);
    SlabRange *range = run.size ? map_records(run) : NULL;
    if (!range || !ranges_add(&depot->ranges, run, range)) {
        ranges_unreserve(run);
        os_unmap((uintptr_t)range, range ? range->metadata_size : 0);
        return NULL;
    }
    /* One small block must not make a whole huge page resident. */
    os_advise_huge(run.start, run.size, false);
    depot->newest = range;
    return range;
}

static Slab *open_slab(Depot *depot) {
    SlabRange *range = depot->newest;
    if (!range || range->opened == range->count)
        range = add_range(depot);
    if (!range)
        return NULL;
    Slab *opened = &range->slabs[range->opened];
    opened->start = range->start + (range->opened << SLAB_SHIFT);
    opened->records = range->records + range->opened * MAX_SLOTS;
    if (!ranges_open(opened->start, SLAB_SIZE))
        return NULL;
    range->opened++;
    return opened;
}

Slab *depot_take(Depot *depot) {
    Slab **list = depot->warm ? &depot->warm : &depot->cold, *taken = *list;
    if (!taken)
        return open_slab(depot);
    slab_unlink(list, taken);
    bump(&depot->warm_bytes, -bytes_of_pages(taken->backed));
    return taken;
}

void depot_give(Depot *depot, Slab *empty) {
    bump(&depot->warm_bytes, bytes_of_pages(empty->backed));
    slab_push(empty->backed ? &depot->warm : &depot->cold, empty);
}

void depot_destroy(Depot *depot) {
    for (size_t slot = 0; slot < ranges_count(&depot->ranges); slot++) {
        SlabRange *range = depot->ranges.metadata[slot];
        checkers_forget(range->start, range->opened << SLAB_SHIFT);
        ranges_remove(&depot->ranges, slot);
        os_unmap((uintptr_t)range, range->metadata_size);
    }
}
