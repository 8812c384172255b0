/* The module inferpool._mark_core. Not through cffi, which drops the GIL: the log can only ask for
 * a mark's line of Python while that is held. */
#include <Python.h>

#include "inferpool_trace.h"

static PyObject *begin_mark(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name;
    unsigned depth;
    if (!PyArg_ParseTuple(arguments, "SI", &name, &depth))
        return NULL;
    return PyLong_FromUnsignedLongLong(inferpool_private_trace_begin_mark(
        PyBytes_AsString(name), (size_t)PyBytes_Size(name), depth));
}

static PyObject *end_mark(PyObject *Py_UNUSED(module), PyObject *number) {
    uint64_t mark = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    inferpool_private_trace_end_mark(mark);
    Py_RETURN_NONE;
}

static PyObject *is_recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_trace_is_on());
}

static PyMethodDef methods[] = {
    {"is_recording", is_recording, METH_NOARGS, NULL},
    {"begin_mark", begin_mark, METH_VARARGS, NULL},
    {"end_mark", end_mark, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_mark_core",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__mark_core(void) {
    return PyModuleDef_Init(&definition);
}
