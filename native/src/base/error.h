/* The per-thread message behind inferpool_last_error. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "inferpool.h"

#include <errno.h>

/* Records "inferpool: <message>" as one line and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) inferpool_status fail(inferpool_status status,
                                                                  const char *format, ...);
/* Writes "inferpool: <message>" as one line to standard error. */
__attribute__((cold, format(printf, 1, 2))) void print_line(const char *format, ...);
void print_last_error(void);

typedef struct SizeText {
    char text[32];
} SizeText;

/* "512 B", "1.5 MiB". */
SizeText format_size(uint64_t bytes);

static inline void errno_restore(const int *before) {
    errno = *before;
}

/* Restores errno at the end of the enclosing block. Some system calls answer by failing, and a
 * successful allocation must not change errno. */
#define KEEP_ERRNO() __attribute__((cleanup(errno_restore), unused)) int kept_errno = errno

/* For the consistency checks: returns from the caller when an invariant does not hold. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(INFERPOOL_ERROR_CORRUPT, "check failed in %s: %s", __func__, #condition);  \
    } while (0)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        inferpool_status tried = (call);                                                           \
        if (tried != INFERPOOL_OK)                                                                 \
            return tried;                                                                          \
    } while (0)

#endif
