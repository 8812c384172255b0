#include "small/slab.h"

#include "base/os.h"

#include <string.h>

void slab_format(Slab *slab, size_t size_class) {
    size_t slot_size = size_of_class(size_class);
    slab->size_class = (uint8_t)size_class;
    slab->slot_size = (uint32_t)slot_size;
    /* Lets a free find its slot with a multiplication and no division. It is exact for every offset
     * in a slab. */
    slab->reciprocal = (uint32_t)((UINT64_C(1) << 31) / (slot_size / MIN_ALIGNMENT) + 1);
    slab->slot_count = (uint32_t)(SLAB_SIZE / slot_size);
    slab->most_idle = (uint8_t)smaller(LARGE_MIN / slot_size, MOST_IDLE_SLOTS);
    memset(slab->free, 0, sizeof slab->free);
    bits_put(slab->free, 0, slab->slot_count, true);
    slab->words_with_free = word_mask(0, 0, words_for(slab->slot_count));
}

uint64_t slab_used_pages(const Slab *slab) {
    uint64_t used = 0;
    for (size_t page = 0; slab->live && page < SLAB_SIZE >> machine.page_shift; page++) {
        uintptr_t start = slab->start + (page << machine.page_shift);
        size_t end = smaller(slab_slot_at(slab, start + machine.page - 1) + 1, slab->slot_count);
        bit_put(&used, page, !bits_all(slab->free, slab_slot_at(slab, start), end, true));
    }
    return used;
}

uint64_t slab_discard(const Slab *slab, uint64_t pages) {
    uint64_t taken = 0;
    for (BitRun run = {0, 0}; bits_next_run(&pages, WORD_BITS, &run);)
        if (os_release(slab->start + (run.first << machine.page_shift), run_length(run)
                                                                            << machine.page_shift))
            taken |= word_mask(0, run.first, run.end);
    return taken;
}

void slab_discard_records(const Slab *slab) {
    if (RECORD_BYTES >= machine.page)
        os_release((uintptr_t)slab->records, RECORD_BYTES);
}

size_t slab_refund(Slab *slab, Budget *budget, uint64_t pages) {
    size_t released = bytes_of_pages(slab->backed & pages);
    slab->backed &= ~pages;
    if (released)
        budget_refund(budget, released);
    return released;
}

size_t slab_release_spare(Slab *slab, Budget *budget) {
    return slab_refund(slab, budget, slab_discard(slab, slab_spare_pages(slab)));
}

void slab_push(Slab **list, Slab *added) {
    added->previous = NULL;
    added->next = *list;
    if (*list)
        (*list)->previous = added;
    *list = added;
}

void slab_unlink(Slab **list, Slab *removed) {
    *(removed->previous ? &removed->previous->next : list) = removed->next;
    if (removed->next)
        removed->next->previous = removed->previous;
}
