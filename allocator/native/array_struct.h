/* What the capsule of NumPy's `__array_struct__` protocol points to. The buffer protocol would
 * not do: it has no bfloat16 or dates, and is not in the stable ABI of Python 3.10. */
#ifndef INFERPOOL_TENSOR_ARRAY_STRUCT_H
#define INFERPOOL_TENSOR_ARRAY_STRUCT_H

#include <Python.h>

enum {
    ARRAY_STRUCT_MARK = 2,
    ARRAY_C_CONTIGUOUS = 0x1,
    ARRAY_ALIGNED = 0x100,
    ARRAY_NATIVE_ORDER = 0x200,
    ARRAY_WRITABLE = 0x400,
    ARRAY_HAS_DTYPE = 0x800,
};

typedef struct array_struct {
    int mark;
    int rank;
    char kind;
    int itemsize;
    int flags;
    Py_ssize_t *dims;
    Py_ssize_t *strides;
    void *data;
    PyObject *dtype;
} array_struct;

#endif
