#include "libc.h"

#include "kit/libraries.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>

static kit_library libc, loader;

/* Not the next of that name: a program may be linked with an allocator that lacks __libc_malloc. */
static void *beside_malloc(_Atomic(void *) *known, const char *name) {
    if (!*known) {
        const char *path = kit_library_at((uintptr_t)__libc_malloc).path;
        *known = dlsym(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), name);
    }
    return *known;
}

static _Atomic(void *) known_usable_size, known_aligned_alloc;

size_t libc_usable_size(void *data) {
    return ((size_t (*)(void *))beside_malloc(&known_usable_size, "malloc_usable_size"))(data);
}

void *libc_aligned_alloc(size_t alignment, size_t size) {
    void *call = beside_malloc(&known_aligned_alloc, "aligned_alloc");
    return ((void *(*)(size_t, size_t))call)(alignment, size);
}

void libc_locate(void) {
    libc = kit_library_at((uintptr_t)gnu_get_libc_version);
    loader = kit_library_at(_r_debug.r_brk);
    /* Now, since a look-up takes the loader's lock and clears dlerror. */
    beside_malloc(&known_usable_size, "malloc_usable_size");
    beside_malloc(&known_aligned_alloc, "aligned_alloc");
}

bool libc_holds(const void *code) {
    return kit_library_holds(libc, (uintptr_t)code) || kit_library_holds(loader, (uintptr_t)code);
}
