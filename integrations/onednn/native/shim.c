/* The module that ops enter, and the Graph API's callbacks. */
#include "arguments.h"

#define INFERPOOL_PRIVATE_WITHOUT_DNNL
#include "inferpool_dnnl.h"

#include <string.h>

#define EXPORT __attribute__((visibility("default")))

/* What _repeats.py packs of a call that passed all checks. */
typedef struct known_call {
    const job *work;
    int (*thread_count)(void);
    size_t threads, result_bytes;
    void *addresses[GIVEN_SLOTS];
} known_call;

static PyObject *pool_name, *address_name, *capacity_name, *take_shape_name;

static int run_without_gil(const job *work, inferpool_pool *pool, size_t repeats,
                           void *const *addresses) {
    PyThreadState *thread = PyEval_SaveThread();
    int status = job_run(work, pool, repeats, addresses);
    PyEval_RestoreThread(thread);
    return status;
}

/* run(job, pool, repeats, *addresses) */
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    enum { JOB, POOL, REPEATS, ADDRESSES };
    void *words[ADDRESSES + GIVEN_SLOTS] = {0};
    for (Py_ssize_t i = 0; i < count && i < ADDRESSES + GIVEN_SLOTS; i++)
        words[i] = PyLong_AsVoidPtr(arguments[i]);
    if (PyErr_Occurred())
        return NULL;
    return PyLong_FromLong(
        run_without_gil(words[JOB], words[POOL], (size_t)words[REPEATS], words + ADDRESSES));
}

/* identify(readers, *arguments) */
static PyObject *identify(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                          Py_ssize_t count) {
    reading found;
    PyObject *key = arguments_read(&found, arguments[0], arguments + 1, count - 1);
    void *starts[GIVEN_SLOTS];
    for (int slot = 0; slot < GIVEN_SLOTS; slot++)
        starts[slot] = found.arrays[slot].start;
    arguments_end(&found);
    if (!key)
        return Py_NewRef(Py_None);
    return Py_BuildValue("NN", key, PyBytes_FromStringAndSize((const char *)starts, sizeof starts));
}

/* Takes over the reference to `owner`. */
static void *word_of(PyObject *owner, PyObject *name) {
    PyObject *number = owner ? PyObject_GetAttr(owner, name) : NULL;
    void *word = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    Py_XDECREF(owner);
    return word;
}

/* Puts in this call's arrays, and checks what a key cannot tell. */
static bool bind(known_call *call, const reading *found) {
    uintptr_t result = (uintptr_t)found->arrays[0].start;
    for (int slot = 0; slot < GIVEN_SLOTS; slot++) {
        array_place array = found->arrays[slot];
        uintptr_t start = (uintptr_t)array.start;
        if (slot && start < result + call->result_bytes && result < start + array.span)
            return false;
        if (array.start)
            call->addresses[slot] = array.start;
    }
    return (size_t)call->thread_count() == call->threads &&
           (size_t)word_of(Py_NewRef(found->arrays[0].pin), capacity_name) >= call->result_bytes;
}

static PyObject *run_again(PyObject *entry, const reading *found, PyObject *out) {
    known_call call;
    memcpy(&call, PyBytes_AsString(PyTuple_GetItem(entry, 0)), sizeof call);
    if (!bind(&call, found))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    inferpool_pool *pool = word_of(PyObject_GetAttr(out, pool_name), address_name);
    if (!pool)
        return NULL;
    int status = run_without_gil(call.work, pool, 1, call.addresses);
    if (status)
        return PyLong_FromLong(status);
    PyObject *done =
        PyObject_CallMethodObjArgs(out, take_shape_name, PyTuple_GetItem(entry, 1), NULL);
    Py_XDECREF(done);
    return done ? PyLong_FromLong(0) : NULL;
}

/* repeat(known, readers, *arguments) */
static PyObject *repeat(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    reading found;
    PyObject *key = arguments_read(&found, arguments[1], arguments + 2, count - 2);
    PyObject *entry = Py_XNewRef(key ? PyDict_GetItem(arguments[0], key) : NULL);
    PyObject *status = entry ? run_again(entry, &found, arguments[2]) : Py_NewRef(Py_None);
    Py_XDECREF(entry);
    Py_XDECREF(key);
    arguments_end(&found);
    return status;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"identify", (PyCFunction)(void (*)(void))identify, METH_FASTCALL, NULL},
    {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_shim", .m_methods = methods};

PyMODINIT_FUNC PyInit__shim(void) {
    bool is_ready = arguments_init() && intern_name(&pool_name, "_pool") &&
                    intern_name(&address_name, "_address") &&
                    intern_name(&capacity_name, "capacity") &&
                    intern_name(&take_shape_name, "_take_shape");
    return is_ready ? PyModuleDef_Init(&definition) : NULL;
}

EXPORT void *inferpool_onednn_graph_allocate(size_t size, size_t alignment) {
    return inferpool_private_dnnl_allocate(size, alignment);
}

EXPORT void inferpool_onednn_graph_free(void *block) {
    inferpool_private_dnnl_free(block);
}
