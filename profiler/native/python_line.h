/* Naming the line of Python that is running, from inside an allocation. */
#ifndef PYTHON_LINE_H
#define PYTHON_LINE_H

#include <Python.h>
#include <stdbool.h>

/* `ranks` is a tuple of (bytes, int). A file takes the rank of the first entry that its name
 * holds, or else the highest, and the innermost line of the highest rank is the one named.
 * Returns false, with no exception, where lines cannot be had safely. */
bool python_line_prepare(PyObject *ranks);
/* An inferpool_private_line_source. */
size_t python_line(char *text, size_t size);

#endif
