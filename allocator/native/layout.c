#include "layout.h"

#include <string.h>

static bool refuse_type(PyObject *shape) {
    PyErr_Format(PyExc_TypeError, "a shape is an integer or a sequence of integers, not %.200R",
                 shape);
    return false;
}

static bool parse_dim(PyObject *item, PyObject *shape, Py_ssize_t *dim) {
    if (PyBool_Check(item) || !PyIndex_Check(item)) {
        return refuse_type(shape);
    }
    *dim = PyNumber_AsSsize_t(item, NULL); /* saturates, and layout_measure refuses that */
    if (*dim >= 0) {
        return true;
    }
    if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_ValueError, "shape %.200R has a negative dimension", shape);
    }
    return false;
}

static bool parse_dims(tensor_layout *layout, PyObject *shape, Py_ssize_t rank) {
    if (rank > LAYOUT_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions, not %zd",
                     LAYOUT_MAX_RANK, rank);
        return false;
    }
    layout->rank = (int)rank;
    for (Py_ssize_t axis = 0; axis < rank; axis++) {
        PyObject *item = PySequence_GetItem(shape, axis);
        bool parsed = item && parse_dim(item, shape, &layout->dims[axis]);
        Py_XDECREF(item);
        if (!parsed) {
            return false;
        }
    }
    return true;
}

/* Negative for what has no length, such as an integer or a 0-d array. */
static Py_ssize_t length_of(PyObject *shape) {
    if (!PySequence_Check(shape) || PyUnicode_Check(shape) || PyBytes_Check(shape)) {
        return -1;
    }
    Py_ssize_t length = PySequence_Size(shape);
    if (length < 0) {
        PyErr_Clear();
    }
    return length;
}

bool layout_parse(tensor_layout *layout, PyObject *shape, Py_ssize_t itemsize) {
    layout->itemsize = itemsize;
    layout->spread_axis = 0;
    layout->room = 0;
    Py_ssize_t rank = length_of(shape);
    if (rank >= 0) {
        return parse_dims(layout, shape, rank) && layout_measure(layout);
    }
    layout->rank = 1;
    return parse_dim(shape, shape, &layout->dims[0]) && layout_measure(layout);
}

bool layout_measure(tensor_layout *layout) {
    /* An empty tensor still has strides, so the other dimensions must not overflow either. */
    Py_ssize_t extent = layout->itemsize;
    bool empty = false;
    for (int axis = 0; axis < layout->rank; axis++) {
        Py_ssize_t dim = layout->dims[axis];
        if (dim == 0) {
            empty = true;
        } else if (dim == PY_SSIZE_T_MAX || __builtin_mul_overflow(extent, dim, &extent)) {
            PyErr_SetString(PyExc_ValueError, "the shape is too large: its size overflows");
            return false;
        }
    }
    layout->nbytes = empty ? 0 : extent;
    return true;
}

static Py_ssize_t room_of(const tensor_layout *layout, int axis) {
    return axis && axis == layout->spread_axis ? layout->room : layout->dims[axis];
}

bool layout_has_gaps(const tensor_layout *layout) {
    int axis = layout->spread_axis;
    return axis && layout->nbytes && layout->room > layout->dims[axis];
}

void layout_strides(const tensor_layout *layout, Py_ssize_t unit, Py_ssize_t *strides) {
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        strides[axis] = unit;
        unit *= room_of(layout, axis);
    }
}

layout_runs layout_runs_along(const tensor_layout *layout, int axis) {
    layout_runs runs = {1, (size_t)layout->itemsize};
    for (int other = 0; other < layout->rank; other++) {
        if (other != axis) {
            *(other < axis ? &runs.count : &runs.step) *= (size_t)layout->dims[other];
        }
    }
    return runs;
}

void layout_spread(tensor_layout *layout, char *data, int axis, Py_ssize_t room) {
    layout_runs runs = layout_runs_along(layout, axis);
    size_t used = (size_t)layout->dims[axis] * runs.step;
    size_t from = (size_t)room_of(layout, axis) * runs.step, to = (size_t)room * runs.step;
    for (size_t i = 1; used && from != to && i < runs.count; i++) {
        size_t run = to > from ? runs.count - i : i; /* so that none lands on one yet to move */
        memmove(data + run * to, data + run * from, used);
    }
    layout->spread_axis = runs.count > 1 ? axis : 0;
    layout->room = room;
}

void layout_close_gaps(tensor_layout *layout, char *data) {
    if (layout->spread_axis) {
        layout_spread(layout, data, layout->spread_axis, layout->dims[layout->spread_axis]);
    }
    layout->spread_axis = 0;
}

PyObject *dims_as_tuple(const Py_ssize_t *dims, int rank) {
    /* Making a tuple can start a collection, in which another thread may change `dims`. */
    Py_ssize_t snapshot[LAYOUT_MAX_RANK];
    memcpy(snapshot, dims, (size_t)rank * sizeof *dims);
    PyObject *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *dim = PyLong_FromSsize_t(snapshot[axis]);
        if (!dim || PyTuple_SetItem(tuple, axis, dim) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}
