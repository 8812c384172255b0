/* A program that exports the runtime's entry itself, as one that links it statically may. */
#include <dlfcn.h>
#include <stddef.h>

static const char *version(void) {
    return "1.0";
}

const void *OrtGetApiBase(void) {
    static const char *(*const base[])(void) = {NULL, version};
    return base;
}

int main(void) {
    return dlsym(RTLD_DEFAULT, "OrtGetApiBase") != (void *)OrtGetApiBase;
}
