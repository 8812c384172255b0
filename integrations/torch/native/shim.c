/* Puts the pool beneath torch's default CPU allocator, by redirecting its calls of c10::alloc_cpu
 * and c10::free_cpu.
 *
 * c10::SetCPUAllocator would miss the storages that name the default allocator (UntypedStorage,
 * deepcopy, a resize_ of an older tensor), and needs the layout of classes that change between
 * versions. The three functions used here carry their parameter types in their symbols. */
#include "inferpool_private.h"
#include "kit/allocation.h"
#include "kit/catching.h"
#include "kit/patching.h"
#include "mappings.h"
#include "resizing.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default")))

#define ALLOC_CPU "_ZN3c109alloc_cpuEm"
#define FREE_CPU "_ZN3c108free_cpuEPv"
#define CHECK_FAIL "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"

static struct {
    void *library;
    void *(*alloc_cpu)(size_t size);
    void (*free_cpu)(void *block);
    void (*throw_error)(const char *function, const char *file, uint32_t line, const char *text);
} c10;

static kit_account account;
static size_t smallest_huge_bytes = SIZE_MAX;
static atomic_bool enabled;
static atomic_bool frees_arrive;

/* Libraries that retry with a smaller batch look for torch's own first words. */
static void throw_out_of_memory(size_t size) {
    char text[640];
    snprintf(text, sizeof text,
             "DefaultCPUAllocator: can't allocate memory: you tried to allocate %zu bytes. %s",
             size, inferpool_last_error());
    c10.throw_error("alloc_cpu", "inferpool", 0, text);
}

/* c10's allocator catches the error only to tell the profiler. */
static bool survives_refusal(void) {
    kit_library rethrower = kit_library_at((uintptr_t)c10.alloc_cpu);
    return kit_throw_is_caught(&rethrower) && !resizing_is_unguarded();
}

static void *pooled_alloc_cpu(size_t size) {
    /* torch has its own answers to a size of zero and to a negative one. */
    if (!enabled || size == 0 || size > PTRDIFF_MAX) {
        return c10.alloc_cpu(size);
    }
    void *block = mappings_take(size);
    if (block) {
        return block;
    }
    unsigned options = size >= smallest_huge_bytes ? INFERPOOL_PRIVATE_HUGE : 0;
    if (kit_allocate(&account, size, 0, options, survives_refusal, &block, NULL) != INFERPOOL_OK) {
        throw_out_of_memory(size);
    }
    return block;
}

static void pooled_free_cpu(void *block) {
    if (inferpool_owns(account.pool, block)) {
        inferpool_free(account.pool, block);
        return;
    }
    if (!frees_arrive) {
        frees_arrive = true;
    }
    if (!mappings_release(block)) {
        c10.free_cpu(block);
    }
}

static const char *find_c10(void) {
    void *library = dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD);
    if (!library) {
        return "this torch has not loaded a libc10.so";
    }
    *(void **)&c10.alloc_cpu = dlsym(library, ALLOC_CPU);
    *(void **)&c10.free_cpu = dlsym(library, FREE_CPU);
    *(void **)&c10.throw_error = dlsym(library, CHECK_FAIL);
    if (!c10.alloc_cpu || !c10.free_cpu || !c10.throw_error) {
        return "its libc10.so lacks alloc_cpu, free_cpu or torchCheckFail in the known form";
    }
    c10.library = library;
    return NULL;
}

static const char *redirect(const char *name, const char *symbol, void *original, void *ours) {
    static char reason[128];
    const char *problem = kit_redirect_import(c10.library, symbol, original, ours);
    if (!problem) {
        return NULL;
    }
    snprintf(reason, sizeof reason, "%s cannot be redirected: %s", name, problem);
    return reason;
}

/* Each step returns NULL, or the reason why it failed. */

/* Frees stay redirected for good: pool blocks outlive the hook. */
EXPORTED const char *inferpool_torch_redirect_frees(void) {
    const char *problem = kit_open_account(&account, "torch");
    if (!problem && !c10.library) {
        problem = find_c10();
    }
    if (problem) {
        return problem;
    }
    return redirect("c10::free_cpu", FREE_CPU, (void *)c10.free_cpu, (void *)pooled_free_cpu);
}

/* Needs a tensor freed since the first step: a pool block that reached libc would be fatal. */
EXPORTED const char *inferpool_torch_redirect_allocations(void) {
    if (!frees_arrive) {
        return "it does not free tensors through c10::free_cpu";
    }
    resizing_guard(c10.library);
    const char *problem =
        redirect("c10::alloc_cpu", ALLOC_CPU, (void *)c10.alloc_cpu, (void *)pooled_alloc_cpu);
    enabled = !problem;
    return problem;
}

EXPORTED void inferpool_torch_ask_for_huge_pages(void) {
    smallest_huge_bytes = (size_t)2 << 20; /* as in c10::alloc_cpu */
}

EXPORTED void inferpool_torch_stop_allocating(void) {
    enabled = false;
}
