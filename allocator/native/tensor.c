/* The base class of Tensor: its attributes, its changes of shape and its end. */
#include "module.h"

#include <structmember.h>

#include "array_struct.h"

static bool is_settled(const tensor_object *tensor) {
    if (tensor->growing) {
        PyErr_SetString(PyExc_BufferError, "the tensor is in the middle of growing");
    }
    return !tensor->growing;
}

static bool is_usable(const tensor_object *tensor) {
    if (!tensor->storage) {
        PyErr_SetString(PyExc_ValueError, tensor->consumers_left == 0
                                              ? "the tensor was released by its last consumer"
                                              : "the tensor was released");
        return false;
    }
    return is_settled(tensor);
}

static bool make_room(tensor_object *tensor, Py_ssize_t nbytes, bool moves_data) {
    tensor_storage *storage = tensor->storage;
    if ((size_t)nbytes <= storage->capacity) {
        return true;
    }
    if (storage_is_shared(storage)) {
        PyErr_Format(PyExc_BufferError,
                     "cannot grow the tensor to %zd bytes, past its capacity of %zu, while a view "
                     "or another export of it lives: drop those first, or give a larger capacity=",
                     nbytes, storage->capacity);
        return false;
    }
    /* While profiling, the pool looks at the Python stack, which can start a collection. */
    tensor->growing = true;
    inferpool_status status = storage_grow(storage, (size_t)nbytes, moves_data);
    tensor->growing = false;
    return succeeded(status);
}

static bool may_move_data(const tensor_object *tensor) {
    if (storage_is_shared(tensor->storage)) {
        PyErr_SetString(PyExc_BufferError,
                        "cannot move the tensor's data, which this change of shape needs, while a "
                        "view or another export of it lives: drop those first");
        return false;
    }
    return true;
}

static void set_layout(tensor_object *tensor, const tensor_layout *layout) {
    tensor->layout = *layout;
    registry_note_size(tensor->registry, layout->nbytes);
}

static PyObject *tensor_resize(PyObject *self, PyObject *shape) {
    tensor_object *tensor = (tensor_object *)self;
    tensor_layout layout;
    if (!layout_parse(&layout, shape, tensor->layout.itemsize) || !is_usable(tensor) ||
        (layout_has_gaps(&tensor->layout) && layout.nbytes && !may_move_data(tensor)) ||
        !make_room(tensor, layout.nbytes, false)) {
        return NULL;
    }
    if (layout.nbytes) {
        layout_close_gaps(&tensor->layout, tensor->storage->address);
    }
    set_layout(tensor, &layout);
    return Py_NewRef(Py_None);
}

static PyObject *tensor_take_shape(PyObject *self, PyObject *shape) {
    tensor_object *tensor = (tensor_object *)self;
    tensor_layout layout;
    if (!layout_parse(&layout, shape, tensor->layout.itemsize) || !is_usable(tensor)) {
        return NULL;
    }
    if ((size_t)layout.nbytes > tensor->storage->capacity) {
        return PyErr_Format(capacity_error,
                            "shape %R needs %zd bytes, but the tensor's capacity is %zu bytes",
                            shape, layout.nbytes, tensor->storage->capacity);
    }
    set_layout(tensor, &layout);
    return Py_NewRef(Py_None);
}

static bool rows_match(const tensor_layout *layout, const array_struct *rows, int axis) {
    bool match = rows->rank == layout->rank && rows->itemsize == layout->itemsize;
    for (int other = 0; match && other < layout->rank; other++) {
        match = other == axis || rows->dims[other] == layout->dims[other];
    }
    return match && rows->flags & ARRAY_C_CONTIGUOUS;
}

/* Readies the block for `longer`, which differs from the tensor's layout along `axis`. */
static bool make_room_along(tensor_object *tensor, int axis, const tensor_layout *longer) {
    tensor_layout *layout = &tensor->layout;
    if (axis && axis == layout->spread_axis && longer->dims[axis] <= layout->room) {
        return true;
    }
    layout_runs runs = layout_runs_along(layout, axis);
    bool moves_data = layout_has_gaps(layout) || (layout->nbytes && runs.count > 1);
    if ((moves_data && !may_move_data(tensor)) || !make_room(tensor, longer->nbytes, moves_data)) {
        return false;
    }
    tensor_storage *storage = tensor->storage;
    if (axis != layout->spread_axis) {
        layout_close_gaps(layout, storage->address);
    }
    if (runs.count > 1) {
        size_t room = storage->capacity / (runs.count * runs.step);
        layout_spread(layout, storage->address, axis, (Py_ssize_t)room);
    }
    return true;
}

static PyObject *append_rows(tensor_object *tensor, const array_struct *rows, int axis) {
    tensor_layout longer = tensor->layout;
    if (axis < 0 || axis >= longer.rank || !rows_match(&longer, rows, axis)) {
        return Py_NewRef(Py_False);
    }
    layout_runs runs = layout_runs_along(&longer, axis);
    /* One run's rows could be written over those of the next. */
    uintptr_t offset = (uintptr_t)rows->data - (uintptr_t)tensor->storage->address;
    if (runs.count > 1 && offset < tensor->storage->capacity) {
        return Py_NewRef(Py_False);
    }
    if (__builtin_add_overflow(longer.dims[axis], rows->dims[axis], &longer.dims[axis])) {
        longer.dims[axis] = PY_SSIZE_T_MAX;
    }
    if (!layout_measure(&longer)) {
        return NULL;
    }
    if (longer.nbytes > tensor->layout.nbytes) {
        if (!make_room_along(tensor, axis, &longer)) {
            return NULL;
        }
        size_t added = (size_t)rows->dims[axis] * runs.step;
        char *end = (char *)tensor->storage->address + tensor->layout.dims[axis] * runs.step;
        longer.spread_axis = tensor->layout.spread_axis;
        longer.room = tensor->layout.room;
        for (size_t run = 0; run < runs.count; run++) {
            /* The rows may be a view of this very block. */
            memmove(end + run * (size_t)longer.room * runs.step, (char *)rows->data + run * added,
                    added);
        }
    } else if (!longer.nbytes) {
        longer.spread_axis = 0; /* its room was reckoned for other dimensions */
    }
    set_layout(tensor, &longer);
    return Py_NewRef(Py_True);
}

static PyObject *tensor_append(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    tensor_object *tensor = (tensor_object *)self;
    const array_struct *rows = count == 2 ? PyCapsule_GetPointer(arguments[0], NULL) : NULL;
    long axis = rows ? PyLong_AsLong(arguments[1]) : -1;
    if (!rows || (axis == -1 && PyErr_Occurred()) || !is_usable(tensor)) {
        return NULL;
    }
    return append_rows(tensor, rows, (int)axis);
}

static PyObject *tensor_truncate(PyObject *self, PyObject *arguments) {
    tensor_object *tensor = (tensor_object *)self;
    tensor_layout *layout = &tensor->layout;
    Py_ssize_t length;
    int axis;
    if (!PyArg_ParseTuple(arguments, "ni", &length, &axis) || !is_usable(tensor)) {
        return NULL;
    }
    if (axis < 0 || axis >= layout->rank || length < 0 || length > layout->dims[axis]) {
        return Py_NewRef(Py_False);
    }
    /* What is cut from an inner axis becomes its room. Along the outermost, no stride changes. */
    if (length < layout->dims[axis] && axis != layout->spread_axis &&
        layout_runs_along(layout, axis).count > 1) {
        if (layout_has_gaps(layout) && !may_move_data(tensor)) {
            return NULL;
        }
        layout_close_gaps(layout, tensor->storage->address);
        layout_spread(layout, tensor->storage->address, axis, layout->dims[axis]);
    }
    layout->dims[axis] = length;
    return layout_measure(layout) ? Py_NewRef(Py_True) : NULL;
}

static PyObject *tensor_pin(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tensor_object *tensor = (tensor_object *)self;
    if (!is_usable(tensor)) {
        return NULL;
    }
    return pin_new(storage_hold(tensor->storage), tensor->layout, tensor->dtype);
}

static void let_go(tensor_object *tensor) {
    tensor_storage *storage = tensor->storage;
    if (storage) {
        tensor->storage = NULL;
        registry_remove(tensor);
        storage_drop(storage);
    }
}

static PyObject *tensor_release(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tensor_object *tensor = (tensor_object *)self;
    if (!is_settled(tensor)) {
        return NULL;
    }
    let_go(tensor);
    return Py_NewRef(Py_None);
}

static PyObject *tensor_consumed(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tensor_object *tensor = (tensor_object *)self;
    if (!is_usable(tensor)) {
        return NULL;
    }
    if (tensor->consumers_left == NO_CONSUMERS) {
        return PyErr_Format(PyExc_ValueError, "the tensor was made without consumers=");
    }
    if (--tensor->consumers_left == 0) {
        let_go(tensor);
    }
    return Py_NewRef(Py_None);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const tensor_layout *layout = &((tensor_object *)self)->layout;
    return dims_as_tuple(layout->dims, layout->rank);
}

static PyObject *get_capacity(PyObject *self, void *Py_UNUSED(closure)) {
    const tensor_object *tensor = (tensor_object *)self;
    return is_usable(tensor) ? PyLong_FromSize_t(tensor->storage->capacity) : NULL;
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    const tensor_object *tensor = (tensor_object *)self;
    return is_usable(tensor) ? PyLong_FromVoidPtr(tensor->storage->address) : NULL;
}

static int tensor_traverse(PyObject *self, visitproc visit, void *arg) {
    const tensor_object *tensor = (tensor_object *)self;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(tensor->pool);
    Py_VISIT(tensor->name);
    return 0;
}

static void tensor_dealloc(PyObject *self) {
    tensor_object *tensor = (tensor_object *)self;
    PyObject_GC_UnTrack(self);
    let_go(tensor);
    Py_XDECREF((PyObject *)tensor->registry);
    Py_XDECREF(tensor->pool);
    Py_XDECREF(tensor->dtype);
    Py_XDECREF(tensor->name);
    free_instance(self);
}

static PyMethodDef tensor_methods[] = {
    {"release", tensor_release, METH_NOARGS,
     "release($self, /)\n--\n\n"
     "Give the memory back, as soon as no view of it is left. Any later use raises ValueError."},
    {"consumed", tensor_consumed, METH_NOARGS,
     "consumed($self, /)\n--\n\n"
     "Count off one of the `consumers`, and release the tensor at the last."},
    {"_resize", tensor_resize, METH_O, NULL},
    {"_take_shape", tensor_take_shape, METH_O, NULL},
    {"_append", (PyCFunction)(void (*)(void))tensor_append, METH_FASTCALL, NULL},
    {"_truncate", tensor_truncate, METH_VARARGS, NULL},
    {"_pin", tensor_pin, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef tensor_getters[] = {
    {"shape", get_shape, NULL, "The logical shape, which every export has.", NULL},
    {"capacity", get_capacity, NULL, "The bytes that the tensor can hold without growing.", NULL},
    {"address", get_address, NULL, "Where the data starts. Only growth changes it.", NULL},
    {0},
};

static PyMemberDef tensor_members[] = {
    {"dtype", T_OBJECT_EX, offsetof(tensor_object, dtype), READONLY, "The NumPy dtype."},
    {"name", T_OBJECT_EX, offsetof(tensor_object, name), READONLY, "The name given, or None."},
    {"nbytes", T_PYSSIZET, offsetof(tensor_object, layout.nbytes), READONLY,
     "The bytes that the shape covers."},
    {"_pool", T_OBJECT_EX, offsetof(tensor_object, pool), READONLY, NULL},
    {0},
};

static PyType_Slot tensor_slots[] = {
    {Py_tp_dealloc, tensor_dealloc}, {Py_tp_traverse, tensor_traverse},
    {Py_tp_methods, tensor_methods}, {Py_tp_getset, tensor_getters},
    {Py_tp_members, tensor_members}, {0},
};

PyType_Spec tensor_spec = {
    .name = "inferpool._tensor_core.TensorCore",
    .basicsize = sizeof(tensor_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = tensor_slots,
};
