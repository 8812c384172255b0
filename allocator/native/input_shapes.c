#include "input_shapes.h"

#define MOST_DEPTH 4
#define MOST_VALUES 512

typedef struct Reading {
    inferpool_private_shape *shape;
    size_t axes, values;
} Reading;

static PyObject *shape_name;

bool input_shapes_init(void) {
    shape_name = PyUnicode_InternFromString("shape");
    return shape_name;
}

/* Past the last axis they start again from the first, and add up. */
static void add_axis(Reading *reading, Py_ssize_t length) {
    uint32_t *axis = &reading->shape->axes[reading->axes++ % INFERPOOL_PRIVATE_AXES];
    *axis = (size_t)length < UINT32_MAX - *axis ? *axis + (uint32_t)length : UINT32_MAX;
}

static void add_array(Reading *reading, PyObject *lengths) {
    double elements = 1;
    for (Py_ssize_t i = 0; i < PyTuple_Size(lengths); i++) {
        /* Converting a symbolic length would fix it in the graph that is being traced. */
        PyObject *item = PyTuple_GetItem(lengths, i);
        Py_ssize_t length = PyLong_CheckExact(item) ? PyLong_AsSsize_t(item) : -1;
        if (length < 0)
            return;
        add_axis(reading, length);
        elements *= (double)length;
    }
    reading->shape->size += elements;
}

static void read_array(Reading *reading, PyObject *value) {
    PyObject *shape = PyObject_GetAttr(value, shape_name);
    /* An OrtValue has a method that returns a list. */
    if (shape && PyCallable_Check(shape)) {
        PyObject *listed = PyObject_CallNoArgs(shape);
        Py_DECREF(shape);
        shape = listed && PyList_Check(listed) ? PyList_AsTuple(listed) : NULL;
        Py_XDECREF(listed);
    }
    if (shape && PyTuple_Check(shape))
        add_array(reading, shape);
    Py_XDECREF(shape);
}

static bool is_plain(PyObject *value) {
    return value == Py_None || PyLong_Check(value) || PyFloat_CheckExact(value) ||
           PyUnicode_Check(value);
}

/* A list of numbers or of texts, perhaps nested, is an array to ONNX Runtime. */
static bool read_as_array(Reading *reading, PyObject *list) {
    PyObject *first = list;
    int depth = 0;
    for (; depth < MOST_DEPTH && PyList_Check(first) && PyList_Size(first); depth++)
        first = PyList_GetItem(first, 0);
    if (first == Py_None || !is_plain(first))
        return false;
    double elements = 1;
    for (; depth--; list = PyList_GetItem(list, 0)) {
        add_axis(reading, PyList_Size(list));
        elements *= (double)PyList_Size(list);
    }
    reading->shape->size += elements;
    return true;
}

static bool read_value(Reading *reading, PyObject *value, int depth);

static bool read_members(Reading *reading, PyObject *members, int depth) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(members) && reading->values < MOST_VALUES; i++)
        if (!read_value(reading, PyTuple_GetItem(members, i), depth + 1))
            return false;
    return true;
}

/* A copy, since reading a shape may run code that changes the container. */
static PyObject *members_of(PyObject *container) {
    if (PyTuple_Check(container))
        return Py_NewRef(container);
    PyObject *list = PyDict_Check(container) ? PyDict_Values(container)
                                             : PyList_GetSlice(container, 0, MOST_VALUES);
    PyObject *members = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return members;
}

static bool read_value(Reading *reading, PyObject *value, int depth) {
    reading->values++;
    if (is_plain(value) || (PyList_Check(value) && read_as_array(reading, value)))
        return true;
    if (!PyTuple_Check(value) && !PyList_Check(value) && !PyDict_Check(value)) {
        read_array(reading, value);
    } else if (depth < MOST_DEPTH) {
        PyObject *members = members_of(value);
        if (members)
            read_members(reading, members, depth);
        Py_XDECREF(members);
    }
    /* Whatever is wrong with an input is for the model to report. */
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return !PyErr_Occurred();
}

bool input_shapes_read(PyObject *inputs, inferpool_private_shape *shape) {
    Reading reading = {.shape = shape};
    return read_value(&reading, inputs, 0);
}
