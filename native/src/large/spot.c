#include "large/spot.h"

#include "base/os.h"

/* Several words at an odd stride, since tensors hold many zeros and wide types half-zero words. */
#define WORDS 8
#define STRIDE 36
#define SPOT_BYTES 512
/* Next to nothing as a float, for a program that reads what it has not written. */
#define STAIN UINT32_C(0x00a503f1)

Spot spot_within(uintptr_t start, size_t size) {
    uint64_t mixed = start * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 24;
    return (Spot){start + mixed % (size / SPOT_BYTES) * SPOT_BYTES, 0};
}

void spot_stain(Spot *spot) {
    spot->value = STAIN;
    for (size_t word = 0; word < WORDS; word++)
        *(uint32_t *)(spot->start + word * STRIDE) = STAIN;
}

bool spot_is_written(Spot spot) {
    for (size_t word = 0; word < WORDS; word++)
        if (os_word_differs(spot.start + word * STRIDE, spot.value))
            return true;
    return false;
}
