#include "pooled.h"

#include "inferpool_host.h"
#include "kit/libraries.h"
#include "libc.h"
#include "pool/interruptions.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

/* False before this library's constructor has run, and if the pool could not be made. */
static atomic_bool is_open;
static _Atomic(inferpool_pool *) pool;
static _Atomic inferpool_tag tag;

/* The initial-exec model, since any other kind of thread-local storage may call malloc on first
 * use. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    volatile bool inside;
    const void *caller;      /* the code that made the latest large allocation */
    _Atomic(void *) put_off; /* blocks freed while `inside`, linked by their first word */
} this_thread;

static void *block_of(void *data) {
    return (char *)data - offset_in_page(data);
}

static int enter(void) {
    this_thread.inside = true;
    return errno;
}

static void leave(const int *kept_errno) {
    while (this_thread.put_off) {
        for (void *data = atomic_exchange(&this_thread.put_off, NULL), *next; data; data = next) {
            next = *(void **)data;
            inferpool_free(pool, block_of(data));
        }
    }
    this_thread.inside = false;
    errno = *kept_errno;
}

/* Until the end of the enclosing block, keeps errno and sends this thread's nested allocations to
 * libc. Those come from the pool's own work or from a signal handler. */
#define INSIDE_POOL() __attribute__((cleanup(leave), unused)) int kept_errno = enter()

void pooled_open(void) {
    is_open = true;
}

bool pooled_was_asked(void) {
    return this_thread.caller;
}

/* Called on the first large allocation, so that the shells and tools around a program make no
 * pool. */
__attribute__((noinline)) static bool find_pool(void) {
    inferpool_pool *found = NULL;
    inferpool_tag named = INFERPOOL_UNTAGGED;
    if (inferpool_tag_named("malloc", &named) != INFERPOOL_OK ||
        inferpool_private_default_for_malloc(&found) != INFERPOOL_OK) {
        if (atomic_exchange(&is_open, false)) {
            dprintf(STDERR_FILENO, "%s; malloc stays with libc\n", inferpool_last_error());
        }
        return false;
    }
    tag = named;
    pool = found;
    return true;
}

/* The stats page for `inferpool top` takes a file descriptor, so it is opened only once the program
 * has allocated 16 MiB in all. */
static void count_allocation(size_t size) {
    static atomic_size_t total;
    inferpool_pool *shown = NULL;
    if (total < ORDINARY_MALLOC_BYTES &&
        atomic_fetch_add(&total, size) + size >= ORDINARY_MALLOC_BYTES) {
        inferpool_default(&shown);
    }
}

bool is_pooled(const void *data) {
    inferpool_pool *known = pool;
    return may_be_pooled(data) && known && inferpool_owns(known, data);
}

/* Calls from libc and the loader stay with libc, since they may hold the locks of streams and of
 * thread stacks. The pool needs those to start its thread, and a fork takes them after the
 * pool's. */
void *pooled_allocate(size_t size, size_t alignment, bool zeroed, const void *caller) {
    if (this_thread.inside) {
        return NULL;
    }
    this_thread.caller = caller;
    if (!is_open || size > PTRDIFF_MAX || libc_holds(caller)) {
        return NULL;
    }
    INSIDE_POOL();
    size_t offset = alignment <= GLIBC_OFFSET ? GLIBC_OFFSET : 0;
    unsigned options = INFERPOOL_OVERDRAW | (zeroed ? INFERPOOL_ZEROED : 0);
    void *block = NULL;
    if (pool || find_pool()) {
        count_allocation(size);
        inferpool_allocate_with(pool, size + offset, alignment, tag, options, &block, NULL);
    }
    return block ? (char *)block + offset : NULL;
}

void *pooled_resize(void *data, size_t size, const void *caller) {
    if (this_thread.inside) {
        return NULL;
    }
    INSIDE_POOL();
    this_thread.caller = caller;
    if (!libc_holds(caller)) {
        count_allocation(size);
    }
    size_t offset = offset_in_page(data);
    void *block = block_of(data);
    if (size > PTRDIFF_MAX || inferpool_reallocate_with(pool, size + offset, INFERPOOL_OVERDRAW,
                                                        &block) != INFERPOOL_OK) {
        return NULL;
    }
    return (char *)block + offset;
}

void pooled_free(void *data) {
    if (this_thread.inside) {
        *(void **)data = atomic_exchange(&this_thread.put_off, data);
        return;
    }
    INSIDE_POOL();
    inferpool_free(pool, block_of(data));
}

size_t pooled_usable_size(void *data) {
    size_t capacity = inferpool_private_held_size(pool, block_of(data));
    return capacity ? capacity - offset_in_page(data) : 0;
}

bool pooled_pause(void) {
    bool was_inside = this_thread.inside;
    this_thread.inside = true;
    return !was_inside;
}

void pooled_resume(void) {
    leave(&(int){errno});
}

bool inferpool_private_malloc_is_serving(const void *code) {
    return this_thread.inside &&
           kit_library_holds(kit_library_at((uintptr_t)code), (uintptr_t)this_thread.caller);
}
