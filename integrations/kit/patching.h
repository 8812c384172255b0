/* Redirecting a loaded library's calls, by writing to its tables in memory. */
#ifndef INFERPOOL_KIT_PATCHING_H
#define INFERPOOL_KIT_PATCHING_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes one entry of an import table or a virtual table. On failure errno says why. */
bool kit_write_slot(void **slot, void *value);

/* Points every entry for `symbol` in `library`, a dlopen handle, at `replacement`. Each must
 * hold `original` or `replacement` already. Returns NULL, or the reason why it cannot. */
const char *kit_redirect_import(void *library, const char *symbol, void *original,
                                void *replacement);

#ifdef __cplusplus
}
#endif
#endif
