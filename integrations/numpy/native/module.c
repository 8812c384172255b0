/* The shim's face to Python. */
#include <Python.h>

#include "failures.h"
#include "handler.h"

static bool attached;

static unsigned read_version(void **api, int slot) {
    return ((unsigned (*)(void))api[slot])();
}

static PyObject *default_handler_capsule(PyObject *api_capsule) {
    void **api = (void **)PyCapsule_GetPointer(api_capsule, NULL);
    if (!api) {
        return NULL;
    }
    unsigned abi_major = read_version(api, NUMPY_SLOT_ABI_VERSION) >> 24U;
    if (abi_major > NUMPY_NEWEST_ABI_MAJOR) {
        return PyErr_Format(PyExc_ValueError, "its C interface has the unknown version %u",
                            abi_major);
    }
    if (read_version(api, NUMPY_SLOT_API_VERSION) < NUMPY_FIRST_API_WITH_HANDLERS) {
        return PyErr_Format(PyExc_ValueError, "it is too old to have memory handlers");
    }
    return *(PyObject **)api[NUMPY_SLOT_DEFAULT_HANDLER];
}

/* PyDataMem_SetHandler holds for one context only, so other threads would miss it. Every context
 * that has set none shares the default capsule. It stays ours for good: its arrays outlive the
 * hook. */
static bool attach(PyObject *api_capsule) {
    PyObject *capsule = default_handler_capsule(api_capsule);
    const numpy_handler *own =
        capsule ? PyCapsule_GetPointer(capsule, NUMPY_HANDLER_CAPSULE) : NULL;
    if (!own) {
        return false;
    }
    if (own->version != NUMPY_HANDLER_VERSION) {
        PyErr_Format(PyExc_ValueError, "its memory handler has the unknown version %d",
                     own->version);
        return false;
    }
    inferpool_pool *pool = NULL;
    inferpool_tag tag = INFERPOOL_UNTAGGED;
    if (inferpool_default(&pool) != INFERPOOL_OK ||
        inferpool_tag_named("numpy", &tag) != INFERPOOL_OK) {
        PyErr_SetString(PyExc_ValueError, inferpool_last_error());
        return false;
    }
    attached = PyCapsule_SetPointer(capsule, handler_wrap(own, pool, tag)) == 0;
    return attached;
}

static PyObject *enable(PyObject *Py_UNUSED(module), PyObject *api_capsule) {
    if (!attached && !attach(api_capsule)) {
        return NULL;
    }
    handler_set_enabled(true);
    return Py_BuildValue("");
}

static PyObject *disable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    handler_set_enabled(false);
    return Py_BuildValue("");
}

static PyObject *learn(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *call = NULL;
    int is_fragile = 0;
    if (!PyArg_ParseTuple(arguments, "Op", &call, &is_fragile)) {
        return NULL;
    }
    handler_set_lesson(is_fragile ? LESSON_FRAGILE : LESSON_ORDINARY);
    PyObject *result = PyObject_CallNoArgs(call);
    handler_set_lesson(LESSON_NONE);
    return result;
}

static PyObject *claim_refusal(PyObject *Py_UNUSED(module), PyObject *size) {
    size_t bytes = PyLong_AsSize_t(size);
    return PyErr_Occurred() ? NULL : Py_BuildValue("z", failures_claim(bytes));
}

static PyObject *refused_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *frame = NULL;
    PyObject *code = NULL;
    int line = 0;
    if (!PyArg_ParseTuple(arguments, "OOi", &frame, &code, &line)) {
        return NULL;
    }
    return PyBool_FromLong(failures_refused_at(frame, code, line));
}

static PyMethodDef functions[] = {
    {"enable", enable, METH_O, "Takes NumPy's C API capsule; ValueError if it is unknown."},
    {"disable", disable, METH_NOARGS, NULL},
    {"learn", learn, METH_VARARGS, "Runs a call, and learns its requests as fragile or not."},
    {"claim_refusal", claim_refusal, METH_O, NULL},
    {"refused_at", refused_at, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "inferpool.integrations.numpy._shim",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__shim(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "SMALLEST_POOLED_BYTES", SMALLEST_POOLED_BYTES)) {
        Py_CLEAR(module);
    }
    return module;
}
