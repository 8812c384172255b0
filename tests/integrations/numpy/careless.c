/* An extension that never expects a call to fail. */
#include <Python.h>

PyObject *call_unchecked(PyObject *function, PyObject *argument) {
    PyObject *result = PyObject_CallOneArg(function, argument);
    PyObject *packed = PyTuple_Pack(1, result);
    Py_DECREF(result);
    return packed;
}
