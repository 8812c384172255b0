/* Preloaded by `doctor -- COMMAND`, ahead of any allocator. It counts the large blocks that the
 * pool serves and those that malloc serves without it, and changes nothing. */
#include "inferpool.h"
#include "kit/stack.h"
#include "malloc/libc.h"
#include "malloc/pooled.h"
#include "tally.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define CALLER ((uintptr_t)__builtin_return_address(0))

static bool is_counting;
static kit_library libc, loader;

static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    volatile bool is_looking_up, is_inside;
    volatile size_t calls, arrivals;
} this_thread;

/* Returns NULL if called from within dlsym: an old dlsym allocates, but copes with failure. */
static void *next_function(_Atomic(void *) *known, const char *name) {
    if (!*known && !this_thread.is_looking_up) {
        this_thread.is_looking_up = true;
        *known = dlsym(RTLD_NEXT, name);
        this_thread.is_looking_up = false;
    }
    return *known;
}

#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static _Atomic(void *) known;                                                              \
        (__typeof__(name) *)next_function(&known, #name);                                          \
    })

/* A program's own malloc comes before any that is preloaded. */
static bool sees_malloc(void) {
    size_t before = this_thread.calls;
    free(malloc(1));
    return this_thread.calls != before;
}

__attribute__((constructor)) static void start_counting(void) {
    int kept_errno = errno;
    libc = kit_library_at((uintptr_t)gnu_get_libc_version);
    loader = kit_library_at(_r_debug.r_brk);
    is_counting = tally_open();
    if (is_counting) {
        tally_add(sees_malloc() ? WATCHED : OWN_MALLOC, program_invocation_short_name, 0);
    }
    errno = kept_errno;
}

static bool is_cpp_library(kit_library library) {
    return kit_library_is_named(library, "libstdc++") || kit_library_is_named(library, "libc++");
}

static kit_verdict find_asker(const kit_frame *frame, void *asker) {
    *(kit_library *)asker = frame->library;
    return is_cpp_library(frame->library) ? KIT_GO_ON : KIT_YES;
}

static const char *name_of_asker(uintptr_t caller) {
    kit_library asker = kit_library_at(caller);
    if (is_cpp_library(asker)) {
        kit_walk_stack(find_asker, &asker);
    }
    return asker.path && *asker.path ? basename(asker.path) : program_invocation_short_name;
}

/* libc's own buffers never go to the pool, and are left out. */
static bool is_counted(size_t size, uintptr_t caller) {
    this_thread.calls++;
    return size >= SMALLEST_POOLED && is_counting && !this_thread.is_inside &&
           !kit_library_holds(libc, caller) && !kit_library_holds(loader, caller);
}

static size_t enter(void) {
    this_thread.is_inside = true;
    return this_thread.arrivals;
}

static void leave(size_t arrivals_before, bool is_served, size_t size, uintptr_t caller) {
    if (is_served && this_thread.arrivals == arrivals_before) {
        tally_add(MISSED, name_of_asker(caller), size);
    }
    this_thread.is_inside = false;
}

#define COUNTED(name, parameters, arguments, bytes)                                                \
    EXPORTED void *name parameters {                                                               \
        __typeof__(name) *next = NEXT(name);                                                       \
        if (!is_counted(bytes, CALLER)) {                                                          \
            return next ? next arguments : NULL;                                                   \
        }                                                                                          \
        size_t before = enter();                                                                   \
        void *served = next arguments;                                                             \
        leave(before, served, bytes, CALLER);                                                      \
        return served;                                                                             \
    }

COUNTED(malloc, (size_t size), (size), size)
COUNTED(calloc, (size_t count, size_t size), (count, size), (count * size))
COUNTED(realloc, (void *data, size_t size), (data, size), size)
COUNTED(memalign, (size_t alignment, size_t size), (alignment, size), size)
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
COUNTED(valloc, (size_t size), (size), size)
COUNTED(pvalloc, (size_t size), (size), size)

EXPORTED int posix_memalign(void **result, size_t alignment, size_t size) {
    __typeof__(posix_memalign) *next = NEXT(posix_memalign);
    if (!is_counted(size, CALLER)) {
        return next(result, alignment, size);
    }
    size_t before = enter();
    int error = next(result, alignment, size);
    leave(before, !error, size, CALLER);
    return error;
}

static inferpool_status note_arrival(inferpool_status status, const char *name, size_t size) {
    if (status == INFERPOOL_OK && size >= SMALLEST_POOLED && is_counting) {
        this_thread.arrivals++;
        tally_add(ARRIVED, name, size);
    }
    return status;
}

#define ARRIVAL(name, parameters, arguments, row)                                                  \
    inferpool_status name parameters {                                                             \
        __typeof__(name) *next = NEXT(name);                                                       \
        inferpool_status status = next arguments;                                                  \
        return note_arrival(status, status == INFERPOOL_OK ? (row) : NULL, size);                  \
    }

#define REQUEST inferpool_pool *pool, size_t size, size_t alignment, inferpool_tag tag
#define RESIZED "resized blocks"

ARRIVAL(inferpool_allocate, (REQUEST, void **block), (pool, size, alignment, tag, block),
        inferpool_tag_name(tag))
ARRIVAL(inferpool_allocate_zeroed, (REQUEST, void **block), (pool, size, alignment, tag, block),
        inferpool_tag_name(tag))
ARRIVAL(inferpool_allocate_at_least, (REQUEST, void **block, size_t *capacity),
        (pool, size, alignment, tag, block, capacity), inferpool_tag_name(tag))
ARRIVAL(inferpool_allocate_with, (REQUEST, unsigned options, void **block, size_t *capacity),
        (pool, size, alignment, tag, options, block, capacity), inferpool_tag_name(tag))
ARRIVAL(inferpool_reallocate, (inferpool_pool * pool, size_t size, void **block),
        (pool, size, block), RESIZED)
ARRIVAL(inferpool_reallocate_with,
        (inferpool_pool * pool, size_t size, unsigned options, void **block),
        (pool, size, options, block), RESIZED)
