/* A shape in C order, checked so that its size and strides cannot overflow.
 *
 * One inner axis may have room for more than its length, so that it can grow without moving the
 * data. The data is then a number of runs, with a gap after each. */
#ifndef INFERPOOL_TENSOR_LAYOUT_H
#define INFERPOOL_TENSOR_LAYOUT_H

#include <Python.h>
#include <stdbool.h>

/* The most dimensions that every supported NumPy can view. */
#define LAYOUT_MAX_RANK 32

typedef struct tensor_layout {
    int rank;
    Py_ssize_t itemsize;
    Py_ssize_t nbytes;
    int spread_axis; /* the one with room, or 0 for none */
    Py_ssize_t room;
    Py_ssize_t dims[LAYOUT_MAX_RANK];
} tensor_layout;

/* A layout as seen from one axis: `count` runs along it, whose steps have `step` bytes. */
typedef struct layout_runs {
    size_t count, step;
} layout_runs;

/* Reads an integer or a sequence of them. May run Python code. False with an exception set. */
bool layout_parse(tensor_layout *layout, PyObject *shape, Py_ssize_t itemsize);
/* Sets `nbytes` from the rest. False with an exception set. */
bool layout_measure(tensor_layout *layout);
bool layout_has_gaps(const tensor_layout *layout);
/* `unit` is the size of an element: 1 for strides in elements, the item size for bytes. */
void layout_strides(const tensor_layout *layout, Py_ssize_t unit, Py_ssize_t *strides);
layout_runs layout_runs_along(const tensor_layout *layout, int axis);
/* Moves the data within its block to give `axis` this room. Any other axis has none. */
void layout_spread(tensor_layout *layout, char *data, int axis, Py_ssize_t room);
void layout_close_gaps(tensor_layout *layout, char *data);
PyObject *dims_as_tuple(const Py_ssize_t *dims, int rank);

#endif
