/* What the malloc library does for ONNX Runtime before the hook's own library is loaded. */
#ifndef INFERPOOL_ORT_INTERPOSER_H
#define INFERPOOL_ORT_INTERPOSER_H

#include "kit/libraries.h"

/* interposer.c */
/* The definition that the caller would have been given without this library, or NULL. */
void *interposer_definition_for(kit_library caller, const char *name);
/* A function of libinferpool_onnxruntime.so, which this loads. NULL on failure. */
void *interposer_hook_function(const char *name);

/* exported_providers.c */
bool exported_providers_include(const char *name);
/* What dlsym gives in place of the runtime's own function of that name. */
void *exported_providers_wrap(const char *name, void *function);

#endif
