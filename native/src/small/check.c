#include "base/error.h"
#include "small/small.h"

typedef struct Totals {
    Usage usage[SHARD_COUNT];
    size_t open, in_depot, warm_bytes, resident;
} Totals;

static inferpool_status check_slots(const Slab *slab, Usage *counted) {
    REQUIRE(slab->slot_size == size_of_class(slab->size_class));
    REQUIRE(slab->live == slab->slot_count - bits_count(slab->free, 0, MAX_SLOTS));
    REQUIRE((slab_used_pages(slab) & ~slab->backed) == 0);
    for (size_t word = 0; word < WORD_BITS; word++)
        REQUIRE(bit_get(&slab->words_with_free, word) == (slab->free[word] != 0));
    for (size_t slot = 0; slot < slab->slot_count; slot++) {
        BlockInfo block;
        bool live = small_find_around(slab, slab_slot_start(slab, slot), &block);
        REQUIRE(live != bit_get(slab->free, slot));
        if (!live)
            continue;
        REQUIRE(block.size <= block.capacity && block.tag < MAX_TAGS);
        usage_add(counted, block.size, block.capacity, block.tag);
        counted->allocations++;
    }
    return INFERPOOL_OK;
}

static inferpool_status check_slab(const SmallHeap *heap, const Slab *slab, Totals *totals) {
    const Shard *owner = slab->owner;
    totals->resident += bytes_of_pages(slab->backed);
    if (!owner) {
        REQUIRE(slab->live == 0);
        totals->in_depot++;
        totals->warm_bytes += bytes_of_pages(slab->backed);
        return INFERPOOL_OK;
    }
    REQUIRE(owner >= heap->shards && owner < heap->shards + SHARD_COUNT);
    totals->open += slab->live < slab->slot_count;
    return check_slots(slab, &totals->usage[owner - heap->shards]);
}

/* Checks a list's slabs, and subtracts their number from `expected`. */
static inferpool_status check_list(const Slab *list, const Shard *owner, size_t *expected) {
    for (const Slab *each = list, *previous = NULL; each; previous = each, each = each->next) {
        REQUIRE(*expected > 0);
        REQUIRE(each->previous == previous && each->owner == owner);
        REQUIRE(!owner || each->live < each->slot_count);
        --*expected;
    }
    return INFERPOOL_OK;
}

static inferpool_status check_all(SmallHeap *heap, Totals *totals) {
    const Depot *depot = &heap->depot;
    for (size_t slot = 0; slot < ranges_count(&depot->ranges); slot++) {
        const SlabRange *range = depot->ranges.metadata[slot];
        for (size_t i = 0; i < range->opened; i++)
            TRY(check_slab(heap, &range->slabs[i], totals));
    }
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        const Shard *shard = &heap->shards[i];
        REQUIRE(usage_matches(&shard->usage, &totals->usage[i]));
        for (size_t size_class = 0; size_class < CLASS_COUNT; size_class++)
            TRY(check_list(shard->open[size_class], shard, &totals->open));
    }
    TRY(check_list(depot->warm, NULL, &totals->in_depot));
    TRY(check_list(depot->cold, NULL, &totals->in_depot));
    REQUIRE(totals->open == 0 && totals->in_depot == 0 && totals->warm_bytes == depot->warm_bytes);
    return INFERPOOL_OK;
}

inferpool_status small_check(SmallHeap *heap, size_t *resident) {
    Totals totals = {0};
    inferpool_status status = check_all(heap, &totals);
    *resident = totals.resident;
    return status;
}
