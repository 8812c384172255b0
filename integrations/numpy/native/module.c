/* The module inferpool.integrations.numpy._shim. */
#include <Python.h>

#include "handler.h"
#include "huge_pages.h"
#include "kit/failures.h"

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
    kit_account account = {0};
    const char *problem = kit_open_account(&account, "numpy");
    if (problem) {
        PyErr_SetString(PyExc_ValueError, problem);
        return false;
    }
    attached = PyCapsule_SetPointer(capsule, handler_wrap(own, account)) == 0;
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

static PyObject *follow_huge_pages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *get_setting = NULL;
    int covers_zeroed = 0;
    if (!PyArg_ParseTuple(arguments, "Op", &get_setting, &covers_zeroed)) {
        return NULL;
    }
    huge_pages_follow(get_setting, covers_zeroed);
    return Py_BuildValue("");
}

static PyObject *trust(PyObject *Py_UNUSED(module), PyObject *folder) {
    const char *path = PyBytes_AsString(folder);
    if (!path) {
        return NULL;
    }
    callers_trust(path);
    return Py_BuildValue("");
}

static PyObject *probe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *call = NULL;
    int kind = CALLER_UNLABELLED;
    if (!PyArg_ParseTuple(arguments, "Oi", &call, &kind)) {
        return NULL;
    }
    handler_set_probed_kind((caller_kind)kind);
    PyObject *result = PyObject_CallNoArgs(call);
    handler_set_probed_kind(CALLER_UNLABELLED);
    return result;
}

static PyObject *claim_refusal(PyObject *Py_UNUSED(module), PyObject *size) {
    size_t bytes = PyLong_AsSize_t(size);
    char message[KIT_MESSAGE_BYTES];
    if (PyErr_Occurred()) {
        return NULL;
    }
    return Py_BuildValue("z", kit_claim_refusal(bytes, message) ? message : NULL);
}

static PyObject *refused_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *frame = NULL;
    PyObject *code = NULL;
    int line = 0;
    if (!PyArg_ParseTuple(arguments, "OOi", &frame, &code, &line)) {
        return NULL;
    }
    char message[KIT_MESSAGE_BYTES];
    bool refused = kit_refused_at((kit_place){frame, code, line}, message);
    return Py_BuildValue("z", refused ? message : NULL);
}

static PyMethodDef functions[] = {
    {"enable", enable, METH_O, "Takes NumPy's C API capsule; ValueError if it is unknown."},
    {"disable", disable, METH_NOARGS, NULL},
    {"follow_huge_pages", follow_huge_pages, METH_VARARGS, NULL},
    {"trust", trust, METH_O, "Takes NumPy's folder."},
    {"probe", probe, METH_VARARGS, "Runs a call, and records its allocating callers as a kind."},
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
    if (module && (PyModule_AddIntMacro(module, SMALLEST_POOLED_BYTES) ||
                   PyModule_AddIntMacro(module, CALLER_ORDINARY) ||
                   PyModule_AddIntMacro(module, CALLER_FRAGILE) ||
                   PyModule_AddIntMacro(module, CALLER_RESTORING) ||
                   PyModule_AddIntMacro(module, CALLER_SWALLOWING))) {
        Py_CLEAR(module);
    }
    return module;
}
