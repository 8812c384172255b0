#include "arguments.h"

#include "array_struct.h"
#include "dlpack.h"

#include <string.h>

enum { IS_NONE, IS_INTEGER, IS_FLOAT, IS_TEXT, IS_ARRAY, IS_EXCHANGED };
enum { WIDEST_ITEM = 4 };

/* The start of the table that DLPack 1 has a library publish for its tensors' type. */
typedef struct dlpack_exchange {
    uint32_t major, minor;
    void *older, *allocate, *export_owned, *import_owned;
    int (*view_of)(void *tensor, dlpack_view *view);
} dlpack_exchange;

static PyObject *pin_name, *struct_name, *dtype_name, *is_neg_name;

bool intern_name(PyObject **name, const char *text) {
    *name = PyUnicode_InternFromString(text);
    return *name;
}

bool arguments_init(void) {
    return intern_name(&pin_name, "_pin") && intern_name(&struct_name, "__array_struct__") &&
           intern_name(&dtype_name, "dtype") && intern_name(&is_neg_name, "is_neg");
}

static bool add(reading *found, int64_t word) {
    if (found->word_count == MOST_KEY_WORDS)
        return false;
    found->words[found->word_count++] = word;
    return true;
}

static bool add_bytes(reading *found, int kind, const void *bytes, size_t size) {
    int64_t word = 0;
    if (!bytes || size > sizeof word)
        return false;
    memcpy(&word, bytes, size);
    return add(found, kind) && add(found, (int64_t)size) && add(found, word);
}

/* A stride counts `unit` bytes. With no strides the array is in C order. */
static bool add_axes(reading *found, array_place *place, int rank, const int64_t *dims,
                     const int64_t *strides, size_t unit, size_t itemsize) {
    bool fits = place->start && add(found, (int64_t)((uintptr_t)place->start % WIDEST_ITEM)) &&
                add(found, rank);
    place->span = itemsize;
    for (int axis = rank - 1; fits && axis >= 0; axis--) {
        size_t step = strides ? (size_t)strides[axis] * unit : place->span;
        fits = dims[axis] > 0 && (int64_t)step >= 0 && add(found, dims[axis]) &&
               add(found, (int64_t)step);
        place->span += step * (size_t)(dims[axis] - 1);
    }
    return fits;
}

/* A dtype goes by its address: whoever keeps the key keeps the dtype. */
static bool read_array(reading *found, array_place *place, PyObject *value, bool is_result) {
    PyObject *capsule = PyObject_GetAttr(value, struct_name);
    const array_struct *array = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    PyObject *dtype = array ? PyObject_GetAttr(value, dtype_name) : NULL;
    bool fits = dtype && add(found, IS_ARRAY) && add(found, (intptr_t)dtype);
    if (fits) {
        place->start = array->data;
        fits = is_result || add_axes(found, place, array->rank, array->dims, array->strides, 1,
                                     (size_t)array->itemsize);
    }
    Py_XDECREF(dtype);
    Py_XDECREF(capsule);
    return fits;
}

static bool read_pytorchs(reading *found, array_place *place, PyObject *value, PyObject *table) {
    const dlpack_exchange *exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
    if (!exchange || exchange->major != 1 || !exchange->view_of)
        return false;
    /* DLPack has no word for values that are to be negated as they are read. */
    PyObject *is_negated = PyObject_CallMethodObjArgs(value, is_neg_name, NULL);
    Py_XDECREF(is_negated);
    dlpack_view view;
    if (is_negated != Py_False || exchange->view_of(value, &view) ||
        view.device_type != DLPACK_DEVICE_CPU || view.type_lanes != 1 || !view.data)
        return false;
    size_t itemsize = view.type_bits / CHAR_BIT;
    place->start = (char *)view.data + view.byte_offset;
    return add(found, IS_EXCHANGED) && add(found, view.type_code << CHAR_BIT | view.type_bits) &&
           add_axes(found, place, view.rank, view.dims, view.strides, itemsize, itemsize);
}

static bool read_option(reading *found, PyObject *value) {
    if (PyLong_CheckExact(value))
        return add(found, IS_INTEGER) && add(found, PyLong_AsLongLong(value)) && !PyErr_Occurred();
    if (PyFloat_CheckExact(value))
        return add_bytes(found, IS_FLOAT, &(double){PyFloat_AsDouble(value)}, sizeof(double));
    Py_ssize_t size = 0;
    const char *text = PyUnicode_CheckExact(value) ? PyUnicode_AsUTF8AndSize(value, &size) : NULL;
    return add_bytes(found, IS_TEXT, text, (size_t)size);
}

static bool read_argument(reading *found, PyObject *readers, PyObject *value, Py_ssize_t slot) {
    if (value == Py_None)
        return slot && add(found, IS_NONE);
    PyObject *reader = PyDict_GetItem(readers, (PyObject *)Py_TYPE(value));
    if (!reader || slot >= GIVEN_SLOTS)
        return slot >= OPERANDS && read_option(found, value);
    array_place *place = &found->arrays[slot];
    if (reader == Py_True) {
        place->pin = slot < OPERANDS ? PyObject_CallMethodObjArgs(value, pin_name, NULL) : NULL;
        return place->pin && read_array(found, place, place->pin, !slot);
    }
    return slot && (reader == Py_False ? read_array(found, place, value, false)
                                       : read_pytorchs(found, place, value, reader));
}

PyObject *arguments_read(reading *found, PyObject *readers, PyObject *const *arguments,
                         Py_ssize_t count) {
    found->word_count = 0;
    memset(found->arrays, 0, sizeof found->arrays);
    bool fits = count >= GIVEN_SLOTS;
    for (Py_ssize_t slot = 0; fits && slot < count; slot++)
        fits = read_argument(found, readers, arguments[slot], slot);
    PyObject *key =
        fits ? PyBytes_FromStringAndSize((const char *)found->words,
                                         (Py_ssize_t)(found->word_count * sizeof(int64_t)))
             : NULL;
    if (!key)
        PyErr_Clear();
    return key;
}

void arguments_end(reading *found) {
    for (int slot = 0; slot < GIVEN_SLOTS; slot++)
        Py_XDECREF(found->arrays[slot].pin);
}
