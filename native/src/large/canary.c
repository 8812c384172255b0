#include "large/canary.h"

#include "base/os.h"

/* A canary is several words at an odd stride, since tensors hold many zeros, and so do the upper
 * halves of wide integers. */
#define WORDS 8
#define STRIDE 36
#define CANARY_BYTES 512
/* As a float this is nearly zero, which does least harm to a program that reads what it has not
 * written. */
#define CANARY_VALUE UINT32_C(0x00a503f1)

Canary canary_within(uintptr_t start, size_t size) {
    uint64_t mixed = start * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 24;
    return (Canary){start + mixed % (size / CANARY_BYTES) * CANARY_BYTES, 0};
}

void canary_write(Canary *canary) {
    canary->value = CANARY_VALUE;
    for (size_t word = 0; word < WORDS; word++)
        *(uint32_t *)(canary->start + word * STRIDE) = CANARY_VALUE;
}

bool canary_is_written(Canary canary) {
    for (size_t word = 0; word < WORDS; word++)
        if (os_word_differs(canary.start + word * STRIDE, canary.value))
            return true;
    return false;
}
