/* A few words of a block, whose change shows that the block is being written there. */
#ifndef LARGE_SPOT_H
#define LARGE_SPOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Spot {
    uintptr_t start;
    uint32_t value; /* of each word, while it is unwritten */
} Spot;

/* A spot in these whole pages, taken to be zero. It is scattered, so that no stride hits it. */
Spot spot_within(uintptr_t start, size_t size);
/* For memory with stale contents, before it is handed out. */
void spot_stain(Spot *spot);
bool spot_is_written(Spot spot);

#endif
