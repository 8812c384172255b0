/* A few words of a block, whose change shows that the block is being written there. */
#ifndef LARGE_CANARY_H
#define LARGE_CANARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Canary {
    uintptr_t start;
    uint32_t value; /* of each word, while it is unwritten */
} Canary;

/* A canary in these whole pages, taken to be zero. It is scattered, so that no stride hits it. */
Canary canary_within(uintptr_t start, size_t size);
/* For memory with stale contents, before it is handed out. */
void canary_write(Canary *canary);
bool canary_is_written(Canary canary);

#endif
