/* Who is known to survive a refused array: the interpreter, its standard library, and NumPy but for
 * a few fragile places. Any other native code may use the array unchecked, or swallow the error and
 * return a wrong result, even if Python code lies between it and NumPy. */
#ifndef INFERPOOL_NUMPY_CALLERS_H
#define INFERPOOL_NUMPY_CALLERS_H

#include <stdbool.h>

/* `folder` holds NumPy's extension modules. It ends in a slash, and is spelled as they were loaded.
 */
void callers_trust(const char *folder);

/* The fragile places have no symbols, so they are learned by running them once. */
typedef enum caller_lesson {
    LESSON_NONE,
    LESSON_ORDINARY,   /* comes first: the others keep the innermost caller that it did not see */
    LESSON_FRAGILE,    /* NumPy would crash, or go on with a wrong result */
    LESSON_RESTORING,  /* it would leave an array without data, which only an unpickler discards */
    LESSON_SWALLOWING, /* its Python code would take the error for an answer */
} caller_lesson;

void callers_learn(caller_lesson lesson);

/* Whether every frame on this thread's stack is known to survive. */
bool callers_survive(void);

#endif
