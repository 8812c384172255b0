/* The functions that only a GPU build of ONNX Runtime exports. They add no provider. This library
 * hands out the real runtime's table as its own, so the hook takes it for the runtime. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ApiBase {
    const void *(*table_of_version)(uint32_t version);
    const char *(*version_text)(void);
} ApiBase;

static void *in_runtime(const char *name) {
    return dlvsym(dlopen(RUNTIME, RTLD_NOW), name, SYMBOL_VERSION);
}

static const ApiBase *real(void) {
    return ((const ApiBase *(*)(void))in_runtime("OrtGetApiBase"))();
}

static const char *version_text(void) {
    return real()->version_text();
}

const ApiBase *OrtGetApiBase(void) {
    static ApiBase base;
    base = (ApiBase){real()->table_of_version, version_text};
    return &base;
}

void *OrtSessionOptionsAppendExecutionProvider_CPU(void *options, int use_arena) {
    return ((void *(*)(void *, int))in_runtime(__func__))(options, use_arena);
}

void *OrtSessionOptionsAppendExecutionProvider_CUDA(void *options, int device) {
    return NULL;
}

void *OrtSessionOptionsAppendExecutionProvider_Tensorrt(void *options, int device) {
    return NULL;
}
