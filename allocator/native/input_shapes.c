#include "input_shapes.h"

#define MOST_DEPTH 6
#define MOST_VALUES 512
/* Smaller arrays take too little memory to be worth asking for their element's size. */
#define FEW_ELEMENTS 8192

typedef struct Reading {
    inferpool_private_shape *shape;
    size_t axes, values;
    double bytes;
} Reading;

static PyObject *shape_name, *members_of_other;

bool input_shapes_init(void) {
    PyObject *module = PyImport_ImportModule("inferpool._containers");
    members_of_other = module ? PyObject_GetAttrString(module, "members_of") : NULL;
    Py_XDECREF(module);
    shape_name = members_of_other ? PyUnicode_InternFromString("shape") : NULL;
    return shape_name;
}

/* Whatever is wrong with an input is for the model to report. Returns false for an interrupt. */
static bool ignore_error(void) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return !PyErr_Occurred();
}

static double element_size(PyObject *array) {
    PyObject *size = PyObject_GetAttrString(array, "itemsize");
    double bytes = size && PyLong_CheckExact(size) ? PyLong_AsDouble(size) : sizeof(float);
    Py_XDECREF(size);
    return bytes;
}

/* Past the last axis they start again from the first, and add up. */
static void add_axis(Reading *reading, Py_ssize_t length) {
    uint32_t *axis = &reading->shape->axes[reading->axes++ % INFERPOOL_PRIVATE_AXES];
    *axis = (size_t)length < UINT32_MAX - *axis ? *axis + (uint32_t)length : UINT32_MAX;
}

static void add_array(Reading *reading, PyObject *array, PyObject *lengths) {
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
    if (elements > FEW_ELEMENTS)
        reading->bytes += elements * element_size(array);
}

/* Calling anything else's `shape` may have effects: a proxy of torch.fx adds a node. */
static bool is_ort_value(PyObject *value) {
    PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");
    bool is_one =
        name && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "OrtValue") == 0;
    Py_XDECREF(name);
    return is_one;
}

/* Returns whether it has a shape. */
static bool read_array(Reading *reading, PyObject *value) {
    PyObject *shape = PyObject_GetAttr(value, shape_name);
    /* An OrtValue has a method that returns a list. */
    if (shape && PyCallable_Check(shape) && is_ort_value(value)) {
        PyObject *listed = PyObject_CallNoArgs(shape);
        Py_DECREF(shape);
        shape = listed && PyList_Check(listed) ? PyList_AsTuple(listed) : NULL;
        Py_XDECREF(listed);
    }
    bool is_array = shape && PyTuple_Check(shape);
    if (is_array)
        add_array(reading, value, shape);
    Py_XDECREF(shape);
    return is_array;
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
    if (!PyDict_Check(container) && !PyList_Check(container))
        return PyObject_CallFunctionObjArgs(members_of_other, container, NULL);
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
    bool is_container = PyTuple_Check(value) || PyList_Check(value) || PyDict_Check(value);
    if ((is_container || !read_array(reading, value)) && ignore_error() && depth < MOST_DEPTH) {
        PyObject *members = members_of(value);
        if (members)
            read_members(reading, members, depth);
        Py_XDECREF(members);
    }
    return ignore_error();
}

bool input_shapes_read(PyObject *inputs, inferpool_private_request_spec *spec) {
    Reading reading = {.shape = &spec->shape};
    bool is_read = read_value(&reading, inputs, 0);
    spec->input_bytes = (size_t)(reading.bytes < 0x1p50 ? reading.bytes : 0x1p50);
    return is_read;
}
