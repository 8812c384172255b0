/* Whether a thread holds the GIL, for code that any runtime may call. */
#ifndef GIL_H
#define GIL_H

#include <Python.h>

void gil_init(void);
/* This thread's state, or NULL unless it holds the GIL. */
PyThreadState *gil_state_if_held(void);

#endif
