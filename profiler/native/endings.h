/* Stand-ins for the calls by which Python ends its own process. Each tells the recorder, and then
 * makes the call. They are functions of a module, so they pickle and bind as the originals do. */
#ifndef ENDINGS_H
#define ENDINGS_H

#include <Python.h>

/* The module's state. */
typedef struct Originals {
    PyObject *exit, *kill, *raise_signal;
} Originals;

PyObject *note_exit(PyObject *module, PyObject *nothing);
PyObject *noted_exit(PyObject *module, PyObject *arguments, PyObject *keywords);
PyObject *noted_kill(PyObject *module, PyObject *arguments);
PyObject *noted_raise_signal(PyObject *module, PyObject *number);
/* While the module loads: late in a shutdown nothing can be imported. */
int endings_prepare(PyObject *module);

#endif
