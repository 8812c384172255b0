/* Who is known to survive a refused array: the interpreter, its standard library, and NumPy but for
 * a few fragile places. Any other native code may use the array unchecked, or swallow the error and
 * return a wrong result, even if Python code lies between it and NumPy. */
#ifndef INFERPOOL_NUMPY_CALLERS_H
#define INFERPOOL_NUMPY_CALLERS_H

#include <stdbool.h>

/* `folder` holds NumPy's extension modules. It ends in a slash, and is spelled as they were loaded.
 */
void callers_trust(const char *folder);

/* NumPy's fragile call sites have no symbols, so the hook runs each once and records its address.
 */
typedef enum caller_kind {
    CALLER_UNLABELLED,
    CALLER_ORDINARY,   /* probed first: other kinds record their innermost site that is not this */
    CALLER_FRAGILE,    /* NumPy would crash, or go on with a wrong result */
    CALLER_RESTORING,  /* it would leave an array without data, which only an unpickler discards */
    CALLER_SWALLOWING, /* its Python code would take the error for an answer */
} caller_kind;

void callers_record(caller_kind kind);

/* Whether every frame on this thread's stack is known to survive. */
bool callers_survive(void);

#endif
