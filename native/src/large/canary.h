/* A canary is a few words of a block that the pool looks at later, to learn whether the program has
 * written that part of it. */
#ifndef LARGE_CANARY_H
#define LARGE_CANARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Canary {
    uintptr_t start;
    uint32_t value; /* of each word, while it is unwritten */
} Canary;

/* Chooses a canary in these fresh, and so zeroed, pages. Its place is a hash of the address, so
 * that no regular stride hits all canaries. */
Canary canary_within(uintptr_t start, size_t size);
/* Gives a canary in reused memory a known value. Call before the block is handed out. */
void canary_write(Canary *canary);
bool canary_is_written(Canary canary);

#endif
