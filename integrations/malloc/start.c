/* Deciding, as the program starts, whether its large blocks go to the pool. */
#include "inferpool_private.h"
#include "kit/libraries.h"
#include "libc.h"
#include "next.h"
#include "pooled.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BAD_SETTING_EXIT_CODE = 2 };

static void *own_function(const char *name) {
    void *self = dlopen(kit_library_at((uintptr_t)own_function).path, RTLD_LAZY | RTLD_NOLOAD);
    return dlsym(self, name);
}

/* Returns a malloc that hides this library's, or NULL. A wrapper that passes calls on, such as a
 * profiler, does not count, so a trial allocation decides. */
static const void *allocator_in_front(void) {
    const void *first = dlsym(RTLD_DEFAULT, "malloc");
    if (first == own_function("malloc")) {
        return NULL;
    }
    free(malloc(SMALLEST_POOLED));
    return pooled_was_asked() ? NULL : first;
}

/* Returns the malloc that this library hides, unless that is libc's. The pool must not replace it:
 * the program may pass blocks to that allocator's own calls, such as jemalloc's sdallocx. */
static const void *allocator_behind(void) {
    return libc_holds(next()->malloc) ? NULL : next()->malloc;
}

/* ctypes, JNA and libraries opened with RTLD_DEEPBIND take these from libc, whatever is preloaded,
 * and pass them blocks that other code has allocated. */
static void cover_direct_calls(void) {
    const char *const names[] = {"free", "realloc", "malloc_usable_size"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        libc_redirect(names[i], own_function(names[i]));
    }
}

static void start(void) {
    /* A program that starts with a bad setting should not run for hours without the pool. */
    if (inferpool_private_validate(NULL) != INFERPOOL_OK) {
        dprintf(STDERR_FILENO, "%s\n", inferpool_last_error());
        _exit(BAD_SETTING_EXIT_CODE);
    }
    libc_locate();
    const void *other = allocator_behind();
    other = other ? other : allocator_in_front();
    if (other) {
        const char *path = kit_library_at((uintptr_t)other).path;
        dprintf(STDERR_FILENO, "inferpool: %s stays off the pool, as its malloc is that of %s\n",
                program_invocation_short_name, path && *path ? path : "the program itself");
        return;
    }
    cover_direct_calls();
    pooled_open();
}

__attribute__((constructor)) static void start_unseen(void) {
    int kept_errno = errno;
    start();
    errno = kept_errno;
}
