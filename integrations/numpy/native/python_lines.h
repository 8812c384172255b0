/* The Python code from which an allocation comes. Each call takes the GIL. */
#ifndef INFERPOOL_NUMPY_PYTHON_LINES_H
#define INFERPOOL_NUMPY_PYTHON_LINES_H

#include "kit/failures.h"

/* All zero if this thread runs none. */
kit_place python_line_now(void);

/* Notes the current line as one whose exceptions are swallowed. */
void python_line_record_swallowing(void);
/* Whether such a line is among the nearest callers. */
bool python_line_swallows(void);

#endif
