/* torch can map a file itself, but such a storage cannot be resized, and `share_memory_` takes it
 * for shared already. One that comes from the default allocator is like any other. */
#include "mappings.h"

#include "inferpool_private.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#define EXPORTED __attribute__((visibility("default")))

/* A quarter of the mappings that the kernel allows a process by default. */
enum { MOST_MAPPINGS = 16384, SMALLEST_PAGE = 4096 };

/* No lock, which a fork could leave held. A slot's size is read only by the owner of its block. */
static _Atomic(void *) starts[MOST_MAPPINGS];
static size_t sizes[MOST_MAPPINGS];
static atomic_size_t slots_used;

static atomic_int open_offers; /* spares every other allocation a look at its thread's */
static _Thread_local struct {
    void *start;
    size_t size;
} offer;

static bool register_mapping(void *start, size_t size) {
    for (size_t slot = 0; slot < MOST_MAPPINGS; slot++) {
        void *vacant = NULL;
        if (!starts[slot] && atomic_compare_exchange_strong(&starts[slot], &vacant, start)) {
            sizes[slot] = size;
            inferpool_private_count_stored_weights((int64_t)size);
            size_t used = slots_used;
            while (used <= slot && !atomic_compare_exchange_weak(&slots_used, &used, slot + 1)) {
            }
            return true;
        }
    }
    return false;
}

bool mappings_release(void *block) {
    if (!block || (uintptr_t)block % SMALLEST_PAGE) {
        return false;
    }
    for (size_t slot = 0, used = slots_used; slot < used; slot++) {
        if (starts[slot] == block) {
            size_t size = sizes[slot];
            starts[slot] = NULL;
            munmap(block, size);
            inferpool_private_count_stored_weights(-(int64_t)size);
            return true;
        }
    }
    return false;
}

void *mappings_take(size_t size) {
    if (!open_offers || offer.size != size) {
        return NULL;
    }
    void *start = offer.start;
    offer.start = NULL;
    return start;
}

/* One mapping for all of a model's storages, so that huge pages can span them. NULL on failure. */
EXPORTED void *inferpool_torch_map_file(int file, size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* Gives part of it to this thread's next allocation of that size, or unmaps that part if it cannot.
 */
EXPORTED void inferpool_torch_offer_mapping(void *start, size_t size) {
    if (register_mapping(start, size)) {
        offer.start = start;
        offer.size = size;
    } else {
        munmap(start, size);
    }
    open_offers++;
}

/* Follows each offer, whether or not it was taken. */
EXPORTED void inferpool_torch_end_offer(void) {
    mappings_release(offer.start);
    offer.start = NULL;
    open_offers--;
}
