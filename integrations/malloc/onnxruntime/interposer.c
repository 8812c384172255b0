/* Noticing that a program asks for ONNX Runtime's interface, by OrtGetApiBase or through dlsym.
 * It gets the runtime's own answer, once the library beside this one has hooked that runtime. */
#include "interposer.h"
#include "malloc/libc.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ENTRY_NAME "OrtGetApiBase"
#define HOOK_NAME "/libinferpool_onnxruntime.so"

typedef const void *Entry(void);
typedef void *Lookup(void *handle, const char *name);

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

/* libc's dlsym, or that of another library which replaces it. */
static Lookup *next_dlsym(void) {
    static _Atomic(Lookup *) next;
    if (!next) {
        Lookup *of_libc = (Lookup *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
        next = (Lookup *)of_libc(RTLD_NEXT, "dlsym");
    }
    return next;
}

static kit_library own_library(void) {
    return kit_library_at((uintptr_t)own_library);
}

/* The loader's record of this library's folder holds after a change of directory too. */
static void *open_hook(void) {
    char path[PATH_MAX + sizeof HOOK_NAME] = "";
    void *own = dlopen(own_library().path, RTLD_LAZY | RTLD_NOLOAD);
    if (!own || dlinfo(own, RTLD_DI_ORIGIN, path) != 0) {
        return NULL;
    }
    memcpy(path + strlen(path), HOOK_NAME, sizeof HOOK_NAME);
    return dlopen(path, RTLD_NOW);
}

void *interposer_hook_function(const char *name) {
    void *library = open_hook();
    return library ? next_dlsym()(library, name) : NULL;
}

static void hook(Entry *entry) {
    void *attach = interposer_hook_function("inferpool_onnxruntime_attach");
    if (!attach) {
        dprintf(STDERR_FILENO, "inferpool: ONNX Runtime keeps its own allocator: %s\n", dlerror());
        return;
    }
    /* What the hook knows of a runtime would not hold for one that is loaded again. */
    dlopen(kit_library_at((uintptr_t)entry).path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    ((void (*)(const void *))attach)(entry());
}

/* The definition in the library itself, or in one that it was linked with. */
static void *definition_under(const char *path, const char *name) {
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library) {
        return NULL;
    }
    void *found = next_dlsym()(library, name);
    dlclose(library);
    /* The first of the name is this library's, or a wrapper that has called it. */
    return found == next_dlsym()(RTLD_DEFAULT, name) ? NULL : found;
}

static void *definition_in_scope(kit_library caller, const char *name) {
    void *found = definition_under(caller.path, name);
    return found ? found : next_dlsym()(RTLD_NEXT, name);
}

typedef struct Listing {
    size_t to_skip;
    char path[PATH_MAX];
} Listing;

static int copy_nth_path(struct dl_phdr_info *object, size_t size, void *state) {
    (void)size;
    Listing *listing = state;
    return listing->to_skip-- == 0 &&
           snprintf(listing->path, sizeof listing->path, "%s", object->dlpi_name) >= 0;
}

void *interposer_definition_for(kit_library caller, const char *name) {
    void *found = definition_in_scope(caller, name);
    /* A tail call hides the caller, and a library may count on a runtime that its sibling loads. */
    Listing listing;
    for (size_t nth = 0; !found; nth++) {
        listing.to_skip = nth;
        if (!dl_iterate_phdr(copy_nth_path, &listing)) {
            break;
        }
        found = definition_under(listing.path, name);
    }
    return found;
}

EXPORTED const void *OrtGetApiBase(void) {
    /* Some hosts ask before each call that they make. */
    static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
        kit_library caller;
        Entry *entry;
    } latest;
    uintptr_t call = (uintptr_t)__builtin_return_address(0);
    if (!latest.entry || !kit_library_holds(latest.caller, call)) {
        latest.caller = kit_library_at(call);
        latest.entry = (Entry *)interposer_definition_for(latest.caller, ENTRY_NAME);
        if (!latest.entry) {
            return NULL;
        }
        hook(latest.entry);
    }
    return latest.entry();
}

/* In dlsym's place. A program that has no ONNX Runtime must not be told that it has. */
static void *look_up_in_runtime(void *handle, const char *name) {
    kit_library caller = kit_library_at((uintptr_t)__builtin_return_address(0));
    void *found = next_dlsym()(handle, name);
    if (kit_library_holds(own_library(), (uintptr_t)found)) {
        found = handle == RTLD_DEFAULT ? definition_in_scope(caller, name)
                                       : next_dlsym()(RTLD_NEXT, name);
    }
    if (!found) {
        return NULL;
    }
    if (exported_providers_include(name)) {
        return exported_providers_wrap(name, found);
    }
    hook((Entry *)found);
    return found;
}

__attribute__((used)) static Lookup *choose_lookup(void *handle, const char *name) {
    bool is_ours = name && (strcmp(name, ENTRY_NAME) == 0 || exported_providers_include(name));
    return is_ours && handle != RTLD_NEXT ? look_up_in_runtime : next_dlsym();
}

/* dlsym's answer depends on its return address, so this must end in a jump. C cannot promise one.
 */
#ifdef __aarch64__
#define DLSYM_BODY                                                                                 \
    "hint 34 \n" /* a target for indirect calls */                                                 \
    "stp x0, x1, [sp, -32]! \n .cfi_adjust_cfa_offset 32 \n"                                       \
    "str x30, [sp, 16] \n .cfi_rel_offset x30, 16 \n"                                              \
    "bl choose_lookup \n"                                                                          \
    "mov x16, x0 \n"                                                                               \
    "ldr x30, [sp, 16] \n .cfi_restore x30 \n"                                                     \
    "ldp x0, x1, [sp], 32 \n .cfi_adjust_cfa_offset -32 \n"                                        \
    "br x16 \n"
#else
#define DLSYM_BODY                                                                                 \
    "endbr64 \n"                                                                                   \
    "sub $24, %rsp \n .cfi_adjust_cfa_offset 24 \n"                                                \
    "mov %rdi, (%rsp) \n mov %rsi, 8(%rsp) \n"                                                     \
    "call choose_lookup \n"                                                                        \
    "mov (%rsp), %rdi \n mov 8(%rsp), %rsi \n"                                                     \
    "add $24, %rsp \n .cfi_adjust_cfa_offset -24 \n"                                               \
    "jmp *%rax \n"
#endif

__asm__(".pushsection .text \n .globl dlsym \n .type dlsym, %function \n .balign 16 \n"
        "dlsym: .cfi_startproc \n" DLSYM_BODY ".cfi_endproc \n .size dlsym, . - dlsym \n"
        ".popsection");
