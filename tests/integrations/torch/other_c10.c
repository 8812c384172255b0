/* Stands for builds of libc10.so that no wheel has: linked in other ways, or changed. */
#include <stdlib.h>

void *alloc_cpu(size_t size) __asm__("_ZN3c109alloc_cpuEm");
void free_cpu(void *block) __asm__("_ZN3c108free_cpuEPv");
#ifndef WITHOUT_CHECK_FAIL
void check_fail(void) __asm__("_ZN3c106detail14torchCheckFailEPKcS2_jS2_");
#endif

void *alloc_cpu(size_t size) {
    return malloc(size);
}

void free_cpu(void *block) {
    free(block);
}

void check_fail(void) {
    abort();
}

void never_called(void) {
    free_cpu(alloc_cpu(1));
}

#ifndef ALLOCATE
#define ALLOCATE alloc_cpu
#endif
#ifndef FREE
#define FREE free_cpu
#endif

void *new_tensor(size_t size) {
    return ALLOCATE(size);
}

void delete_tensor(void *block) {
    FREE(block);
}
