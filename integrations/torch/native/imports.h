/* Redirecting the calls that one loaded library makes through its global offset table. */
#ifndef INFERPOOL_TORCH_IMPORTS_H
#define INFERPOOL_TORCH_IMPORTS_H

/* Points every entry for `symbol` in `library`, a dlopen handle, at `replacement`. Each must
 * hold `original` or `replacement` already. Returns NULL, or the reason why it cannot. */
const char *redirect_import(void *library, const char *symbol, void *original, void *replacement);

#endif
