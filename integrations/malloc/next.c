#include "next.h"

#include <dlfcn.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t item_size);
void __libc_free(void *data);

/* Before glibc 2.34 dlsym allocates, so these three must work while next_find runs. */
Allocator next_allocator = {.malloc = __libc_malloc, .free = __libc_free, .calloc = __libc_calloc};

_Thread_local __attribute__((tls_model("initial-exec"))) volatile bool is_in_next;

#define FIND(name) .name = dlsym(RTLD_NEXT, #name)

void next_find(void) {
    next_allocator.is_known = true;
    Allocator found = {
        .is_known = true,
        FIND(malloc),
        FIND(free),
        FIND(calloc),
        FIND(realloc),
        FIND(memalign),
        FIND(aligned_alloc),
        FIND(valloc),
        FIND(pvalloc),
        FIND(posix_memalign),
        FIND(malloc_usable_size),
    };
    next_allocator = found;
}
