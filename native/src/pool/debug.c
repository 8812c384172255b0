#include "pool/debug.h"

#include "pool/lookup.h"

#include <stdlib.h>
#include <string.h>

#define GUARD_BYTE 0xAB
/* Reads as NaN in every floating-point type, so a stale tensor spoils results visibly. */
#define POISON_BYTE 0xFF

void debug_write_guard(uintptr_t start, size_t size) {
    memset((void *)(start + size), GUARD_BYTE, GUARD_BYTES);
}

static void check_guard(const BlockInfo *block) {
    const unsigned char *guard = (const unsigned char *)(block->start + block->size);
    for (size_t i = 0; i < GUARD_BYTES; i++) {
        if (guard[i] != GUARD_BYTE) {
            print_line("write past the end of the %zu-byte block at %p (%s), at offset %zu",
                       block->size, (void *)block->start, inferpool_tag_name(block->tag),
                       block->size + i);
            abort();
        }
    }
}

void debug_check_and_poison(inferpool_pool *pool, uintptr_t address) {
    BlockInfo block;
    if (!pool_describe(pool, address, &block) || !block.guarded)
        return;
    check_guard(&block);
    memset((void *)block.start, POISON_BYTE, block.size);
}
