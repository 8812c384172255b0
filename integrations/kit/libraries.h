/* Which loaded library, and which exported symbol, an address belongs to. For rare paths only. */
#ifndef INFERPOOL_KIT_LIBRARIES_H
#define INFERPOOL_KIT_LIBRARIES_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kit_library {
    const char *path; /* as it was loaded; empty for the program itself */
    uintptr_t start, end;
} kit_library;

/* `path` is NULL for an address in no library, such as code that was compiled at run time. */
kit_library kit_library_at(uintptr_t address);
/* The library or program that holds the Python interpreter. */
kit_library kit_interpreter(void);

static inline bool kit_library_holds(kit_library library, uintptr_t address) {
    return library.start <= address && address < library.end;
}

/* Whether the library's file name starts with `prefix`. */
bool kit_library_is_named(kit_library library, const char *prefix);

/* Empty if no exported symbol covers the address. */
const char *kit_symbol_at(uintptr_t address);

#ifdef __cplusplus
}
#endif
#endif
