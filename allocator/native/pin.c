/* One export of a tensor: a reference to its block, with the shape that it had at that moment. */
#include "module.h"

#include "array_struct.h"
#include "dlpack.h"

typedef struct pin_object {
    PyObject ob_base;
    tensor_storage *storage;
    PyObject *dtype;
    tensor_layout layout;
    array_struct for_numpy;
    Py_ssize_t byte_strides[LAYOUT_MAX_RANK];
} pin_object;

PyObject *pin_new(tensor_storage *storage, tensor_layout layout, PyObject *dtype) {
    pin_object *pin = PyObject_New(pin_object, pin_type);
    if (!pin) {
        storage_drop(storage);
        return NULL;
    }
    pin->storage = storage;
    pin->dtype = Py_NewRef(dtype);
    pin->layout = layout;
    return (PyObject *)pin;
}

static void pin_dealloc(PyObject *self) {
    pin_object *pin = (pin_object *)self;
    storage_drop(pin->storage);
    Py_DECREF(pin->dtype);
    free_instance(self);
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((pin_object *)self)->storage->address);
}

static PyObject *get_capacity(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(((pin_object *)self)->storage->capacity);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const tensor_layout *layout = &((pin_object *)self)->layout;
    return dims_as_tuple(layout->dims, layout->rank);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((pin_object *)self)->dtype);
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
    const tensor_layout *layout = &((pin_object *)self)->layout;
    if (!layout_has_gaps(layout)) {
        return Py_NewRef(Py_None);
    }
    Py_ssize_t strides[LAYOUT_MAX_RANK];
    layout_strides(layout, 1, strides);
    return dims_as_tuple(strides, layout->rank);
}

/* NumPy keeps the pin as the array's base, and the pin holds all that the capsule points to. */
static PyObject *get_array_struct(PyObject *self, void *Py_UNUSED(closure)) {
    pin_object *pin = (pin_object *)self;
    bool has_gaps = layout_has_gaps(&pin->layout);
    if (has_gaps) {
        layout_strides(&pin->layout, pin->layout.itemsize, pin->byte_strides);
    }
    pin->for_numpy = (array_struct){
        .mark = ARRAY_STRUCT_MARK,
        .rank = pin->layout.rank,
        .kind = 'V',
        .itemsize = (int)pin->layout.itemsize,
        .flags = (has_gaps ? 0 : ARRAY_C_CONTIGUOUS) | ARRAY_ALIGNED | ARRAY_NATIVE_ORDER |
                 ARRAY_WRITABLE | ARRAY_HAS_DTYPE,
        .dims = pin->layout.dims,
        .strides = has_gaps ? pin->byte_strides : NULL,
        .data = pin->storage->address,
        .dtype = pin->dtype,
    };
    return PyCapsule_New(&pin->for_numpy, NULL, NULL);
}

static PyObject *pin_to_dlpack(PyObject *self, PyObject *arguments) {
    pin_object *pin = (pin_object *)self;
    unsigned char type_code;
    int versioned, copied;
    if (!PyArg_ParseTuple(arguments, "bpp", &type_code, &versioned, &copied)) {
        return NULL;
    }
    return dlpack_capsule(pin->storage, &pin->layout, type_code, versioned, copied);
}

static PyGetSetDef pin_getters[] = {
    {"address", get_address, NULL, NULL, NULL},
    {"capacity", get_capacity, NULL, NULL, NULL},
    {"shape", get_shape, NULL, NULL, NULL},
    {"dtype", get_dtype, NULL, NULL, NULL},
    {"strides", get_strides, NULL, NULL, NULL},
    {"__array_struct__", get_array_struct, NULL, NULL, NULL},
    {0},
};

static PyMethodDef pin_methods[] = {
    {"to_dlpack", pin_to_dlpack, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot pin_slots[] = {
    {Py_tp_dealloc, pin_dealloc},
    {Py_tp_getset, pin_getters},
    {Py_tp_methods, pin_methods},
    {0},
};

PyType_Spec pin_spec = {
    .name = "inferpool._tensor_core.Pin",
    .basicsize = sizeof(pin_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = pin_slots,
};
