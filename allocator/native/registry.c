/* Makes a pool's tensors, chooses their capacity, and lists them. */
#include "module.h"

#include "inferpool_private.h"

static void registry_add(registry_object *registry, tensor_object *tensor) {
    tensor->previous = registry->last;
    *(registry->last ? &registry->last->next : &registry->first) = tensor;
    registry->last = tensor;
}

void registry_remove(tensor_object *tensor) {
    registry_object *registry = tensor->registry;
    *(tensor->previous ? &tensor->previous->next : &registry->first) = tensor->next;
    *(tensor->next ? &tensor->next->previous : &registry->last) = tensor->previous;
}

void registry_note_size(registry_object *registry, Py_ssize_t nbytes) {
    if ((size_t)nbytes > registry->largest_nbytes) {
        registry->largest_nbytes = (size_t)nbytes;
    }
}

static size_t oversized(const registry_object *registry, size_t nbytes) {
    double factor = inferpool_private_oversize(registry->pool);
    if (factor == 0) {
        return registry->largest_nbytes;
    }
    double spare = (factor - 1) * (double)nbytes;
    return spare < (double)PY_SSIZE_T_MAX ? nbytes + (size_t)spare : SIZE_MAX;
}

/* A capacity that the caller gave is required; one from the oversize setting is optional. */
static bool choose_capacity(const registry_object *registry, Py_ssize_t nbytes, PyObject *capacity,
                            size_t *needed, size_t *wanted) {
    if (capacity == Py_None) {
        *needed = (size_t)nbytes;
        *wanted = oversized(registry, *needed);
        return true;
    }
    *needed = *wanted = PyLong_AsSize_t(capacity);
    if (*needed < (size_t)nbytes) {
        PyErr_Format(capacity_error, "the shape needs %zd bytes, but capacity is %zu bytes", nbytes,
                     *needed);
    }
    return !PyErr_Occurred();
}

static tensor_storage *new_storage(const registry_object *registry, Py_ssize_t nbytes,
                                   PyObject *capacity, bool zeroed) {
    size_t needed, wanted;
    if (!choose_capacity(registry, nbytes, capacity, &needed, &wanted)) {
        return NULL;
    }
    tensor_storage *storage = malloc(sizeof *storage);
    if (!storage) {
        PyErr_NoMemory();
    } else if (!succeeded(storage_allocate(storage, registry->pool, registry->tag, needed, wanted,
                                           zeroed))) {
        free(storage);
        return NULL;
    }
    return storage;
}

enum { CLASS, POOL, SHAPE, DTYPE, ITEMSIZE, CAPACITY, CONSUMERS, NAME, ZEROED, ARGUMENT_COUNT };

static bool describe(tensor_object *tensor, PyObject *const *arguments) {
    tensor->pool = Py_NewRef(arguments[POOL]);
    tensor->dtype = Py_NewRef(arguments[DTYPE]);
    tensor->name = Py_NewRef(arguments[NAME]);
    Py_ssize_t itemsize = PyLong_AsSsize_t(arguments[ITEMSIZE]);
    tensor->consumers_left =
        arguments[CONSUMERS] == Py_None ? NO_CONSUMERS : PyLong_AsSsize_t(arguments[CONSUMERS]);
    return !PyErr_Occurred() && layout_parse(&tensor->layout, arguments[SHAPE], itemsize);
}

static PyObject *registry_allocate(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    registry_object *registry = (registry_object *)self;
    if (count != ARGUMENT_COUNT || !PyType_Check(arguments[CLASS]) ||
        !PyType_IsSubtype((PyTypeObject *)arguments[CLASS], tensor_type)) {
        PyErr_BadArgument();
        return NULL;
    }
    PyObject *object = PyType_GenericAlloc((PyTypeObject *)arguments[CLASS], 0);
    tensor_object *tensor = (tensor_object *)object;
    if (tensor && describe(tensor, arguments)) {
        tensor->storage = new_storage(registry, tensor->layout.nbytes, arguments[CAPACITY],
                                      arguments[ZEROED] == Py_True);
    }
    if (!tensor || !tensor->storage) {
        Py_XDECREF(object);
        return NULL;
    }
    tensor->registry = (registry_object *)Py_NewRef(self);
    registry_add(registry, tensor);
    registry_note_size(registry, tensor->layout.nbytes);
    return object;
}

static PyObject *registry_tensors(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    for (tensor_object *each = ((registry_object *)self)->first; list && each; each = each->next) {
        /* A weak reference's callback can get here while its tensor is being destroyed. */
        if (Py_REFCNT((PyObject *)each) > 0 && PyList_Append(list, (PyObject *)each) < 0) {
            Py_DECREF(list);
            return NULL;
        }
    }
    return list;
}

static PyObject *registry_new(PyTypeObject *type, PyObject *arguments,
                              PyObject *Py_UNUSED(keywords)) {
    unsigned long long pool_address;
    unsigned int tag;
    if (!PyArg_ParseTuple(arguments, "KI", &pool_address, &tag)) {
        return NULL;
    }
    registry_object *registry = (registry_object *)PyType_GenericAlloc(type, 0);
    if (registry) {
        registry->pool = (inferpool_pool *)(uintptr_t)pool_address;
        registry->tag = tag;
        inferpool_retain(registry->pool);
    }
    return (PyObject *)registry;
}

static void registry_dealloc(PyObject *self) {
    inferpool_release(((registry_object *)self)->pool);
    free_instance(self);
}

static PyMethodDef registry_methods[] = {
    {"allocate", (PyCFunction)(void (*)(void))registry_allocate, METH_FASTCALL, NULL},
    {"tensors", registry_tensors, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot registry_slots[] = {
    {Py_tp_new, registry_new},
    {Py_tp_dealloc, registry_dealloc},
    {Py_tp_methods, registry_methods},
    {0},
};

PyType_Spec registry_spec = {
    .name = "inferpool._tensor_core.Registry",
    .basicsize = sizeof(registry_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = registry_slots,
};
