/* A shape in C order, checked so that its size and strides cannot overflow. */
#ifndef INFERPOOL_TENSOR_LAYOUT_H
#define INFERPOOL_TENSOR_LAYOUT_H

#include <Python.h>
#include <stdbool.h>

/* The most that every supported NumPy can view. */
#define LAYOUT_MAX_RANK 32

typedef struct tensor_layout {
    int rank;
    Py_ssize_t itemsize;
    Py_ssize_t nbytes;
    Py_ssize_t dims[LAYOUT_MAX_RANK];
} tensor_layout;

/* Reads an integer or a sequence of them. May run Python code. False with an exception set. */
bool layout_parse(tensor_layout *layout, PyObject *shape, Py_ssize_t itemsize);
/* Sets `nbytes` from the rest. False with an exception set. */
bool layout_measure(tensor_layout *layout);
PyObject *dims_as_tuple(const Py_ssize_t *dims, int rank);

#endif
