/* What this library needs to know of glibc. */
#ifndef INFERPOOL_MALLOC_LIBC_H
#define INFERPOOL_MALLOC_LIBC_H

#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))

/* Call once, before the other two functions. */
void libc_locate(void);
/* Whether the code belongs to libc or the dynamic loader. */
bool libc_holds(const void *code);
/* From now on, whoever asks libc itself for this function gets the replacement. Does nothing where
 * the system forbids it. */
void libc_redirect(const char *name, void *replacement);

#endif
