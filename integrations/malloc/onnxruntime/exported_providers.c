/* Providers that a host adds through an exported function, as .NET and Java do, and not through
 * the table. Each wrapper calls the runtime's function, and then tells the hook. */
#include "interposer.h"
#include "malloc/libc.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#define PREFIX "OrtSessionOptionsAppendExecutionProvider_"
#define PROVIDERS(each) each(CPU) each(CUDA) each(Dnnl) each(MIGraphX) each(ROCM) each(Tensorrt)

/* Returns an OrtStatus, or NULL on success. */
typedef void *Append(void *options, int setting);
typedef void *Note(void *options, const char *provider, Append *function);

static void *append(Append *function, const char *provider, void *options, int setting) {
    void *failure = function ? function(options, setting) : NULL;
    Note *note = failure ? NULL : (Note *)interposer_hook_function("inferpool_onnxruntime_added");
    return note ? note(options, provider, function) : failure;
}

/* Two wrappers for each: one for hosts that link the runtime, and one that dlsym hands out. */
#define DEFINE_WRAPPERS(provider)                                                                  \
    EXPORTED void *OrtSessionOptionsAppendExecutionProvider_##provider(void *options,              \
                                                                       int setting) {              \
        kit_library caller = kit_library_at((uintptr_t)__builtin_return_address(0));               \
        Append *function = (Append *)interposer_definition_for(caller, PREFIX #provider);          \
        return append(function, #provider, options, setting);                                      \
    }                                                                                              \
    static _Atomic(void *) found_##provider;                                                       \
    static void *append_found_##provider(void *options, int setting) {                             \
        return append((Append *)found_##provider, #provider, options, setting);                    \
    }
PROVIDERS(DEFINE_WRAPPERS)

typedef struct Wrapper {
    const char *name;
    _Atomic(void *) *found;
    Append *function;
} Wrapper;

#define DESCRIBE(provider) {PREFIX #provider, &found_##provider, append_found_##provider},
static const Wrapper wrappers[] = {PROVIDERS(DESCRIBE)};

static const Wrapper *wrapper_named(const char *name) {
    for (size_t i = 0; i < sizeof wrappers / sizeof wrappers[0]; i++) {
        if (strcmp(name, wrappers[i].name) == 0) {
            return &wrappers[i];
        }
    }
    return NULL;
}

bool exported_providers_include(const char *name) {
    return wrapper_named(name) != NULL;
}

void *exported_providers_wrap(const char *name, void *function) {
    const Wrapper *wrapper = wrapper_named(name);
    void *first = NULL;
    atomic_compare_exchange_strong(wrapper->found, &first, function);
    /* A second copy of the runtime is not hooked. */
    return !first || first == function ? (void *)wrapper->function : function;
}
