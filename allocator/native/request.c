/* The module inferpool._request_core: a handle on one request in the core. Not through cffi, so
 * that a request costs little, and one that is lost sight of is given up. */
#include "input_shapes.h"

#include "gil.h"

#include <string.h>

enum { RERUN = 1, COROUTINE = 2, HAS_FALLBACK = 4, SPLITS_FIRST = 8 };

/* The outcome of work that has failed in another way than by a refusal. */
#define FAILED INFERPOOL_ERROR_ARGUMENT

typedef struct handle_object {
    PyObject ob_base;
    inferpool_request *request;
} handle_object;

static inferpool_request *request_of(PyObject *handle) {
    return ((handle_object *)handle)->request;
}

/* Inside an allocation no exception can be raised, so signals are left for later there. */
static bool is_cancelled(void *function, bool in_allocation) {
    if (!in_allocation && PyErr_CheckSignals() != 0)
        return true;
    if (!function)
        return false;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallNoArgs(function);
    bool cancelled = !answer || answer == Py_True;
    Py_XDECREF(answer);
    if (in_allocation)
        PyErr_Clear();
    PyGILState_Release(gil);
    return cancelled;
}

static void *release_gil_if_held(void) {
    return gil_state_if_held() ? PyEval_SaveThread() : NULL;
}

static void take_gil_back(void *state) {
    if (state)
        PyEval_RestoreThread(state);
}

static PyObject *handle_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    inferpool_private_request_spec spec = {.is_cancelled = is_cancelled};
    PyObject *name, *inputs, *outer, *cancel_check;
    unsigned long long kind, expected_bytes;
    int flags;
    if (!PyArg_ParseTuple(arguments, "SKdOiOOK", &name, &kind, &spec.shape.size, &inputs, &flags,
                          &outer, &cancel_check, &expected_bytes))
        return NULL;
    strncpy(spec.name, PyBytes_AsString(name), sizeof spec.name - 1);
    spec.kind = kind;
    spec.expected_bytes = expected_bytes;
    spec.automatic = inputs != Py_None;
    spec.rerun = flags & RERUN;
    spec.on_thread = !(flags & COROUTINE);
    spec.has_fallback = flags & HAS_FALLBACK;
    spec.splits_first = flags & SPLITS_FIRST;
    if (spec.automatic && !input_shapes_read(inputs, &spec))
        return NULL;
    spec.context = cancel_check == Py_None ? NULL : cancel_check;
    handle_object *handle = (handle_object *)PyType_GenericAlloc(type, 0);
    if (!handle)
        return NULL;
    handle->request =
        inferpool_private_request_open(&spec, Py_IS_TYPE(outer, type) ? request_of(outer) : NULL);
    if (handle->request)
        return (PyObject *)handle;
    Py_DECREF(handle);
    return PyErr_NoMemory();
}

static void handle_dealloc(PyObject *handle) {
    PyTypeObject *type = Py_TYPE(handle);
    if (request_of(handle))
        inferpool_private_request_close(request_of(handle));
    PyObject_Free(handle);
    Py_DECREF(type);
}

typedef struct Call {
    PyObject *function, *outcome_of;
    PyObject *result, *error;
} Call;

static PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

static inferpool_status call_function(void *context) {
    Call *call = context;
    /* A signal's handler has raised while the request waited. */
    PyObject *interrupt = PyErr_Occurred() ? take_error() : NULL;
    Py_CLEAR(call->error);
    call->result = interrupt ? NULL : PyObject_CallNoArgs(call->function);
    if (call->result)
        return INFERPOOL_OK;
    call->error = interrupt ? interrupt : take_error();
    PyObject *answer = PyObject_CallFunctionObjArgs(call->outcome_of, call->error, NULL);
    if (!answer) {
        Py_DECREF(call->error);
        call->error = take_error();
        return FAILED;
    }
    long outcome = PyLong_AsLong(answer);
    Py_DECREF(answer);
    return (inferpool_status)outcome;
}

static PyObject *last_error(void) {
    const char *text = inferpool_last_error();
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *run(PyObject *handle, PyObject *arguments) {
    Call call = {0};
    PyObject *make_refusal;
    if (!PyArg_ParseTuple(arguments, "OOO", &call.function, &call.outcome_of, &make_refusal))
        return NULL;
    inferpool_private_request_run(request_of(handle), call_function, &call);
    if (!call.result && !call.error)
        call.error = PyObject_CallFunction(make_refusal, "N", last_error());
    /* Not PyErr_SetObject, which would overwrite the exception's context. */
    if (call.error)
        PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(call.error)), call.error,
                      PyException_GetTraceback(call.error));
    return call.result;
}

static PyObject *start(PyObject *handle, PyObject *Py_UNUSED(nothing)) {
    inferpool_status status = inferpool_private_request_start(request_of(handle));
    return PyErr_Occurred() ? NULL : PyBool_FromLong(status == INFERPOOL_OK);
}

static PyObject *finish(PyObject *handle, PyObject *number) {
    long outcome = PyLong_AsLong(number);
    if (PyErr_Occurred())
        return NULL;
    return PyBool_FromLong(
        inferpool_private_request_finish(request_of(handle), (inferpool_status)outcome));
}

static PyObject *verdict(PyObject *handle, PyObject *Py_UNUSED(nothing)) {
    inferpool_status status = inferpool_private_request_verdict(request_of(handle));
    if (status == INFERPOOL_OK)
        Py_RETURN_NONE;
    return Py_BuildValue("NN", PyBool_FromLong(status == INFERPOOL_ERROR_BUSY), last_error());
}

static PyObject *is_waiting(PyObject *handle, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_request_is_waiting(request_of(handle)));
}

static PyObject *is_part(PyObject *handle, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_request_is_part(request_of(handle)));
}

static PyObject *detach(PyObject *handle, PyObject *Py_UNUSED(nothing)) {
    inferpool_private_request_detach(request_of(handle));
    Py_RETURN_NONE;
}

static PyObject *admission_is_on(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_admission_is_on());
}

static PyObject *any_request_waits(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_any_request_waits());
}

static PyObject *estimate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    inferpool_private_request_spec spec = {.automatic = true};
    unsigned long long kind;
    PyObject *inputs;
    if (!PyArg_ParseTuple(arguments, "KO", &kind, &inputs) || !input_shapes_read(inputs, &spec))
        return NULL;
    spec.kind = kind;
    inferpool_private_estimate found = inferpool_private_request_estimate(&spec);
    return Py_BuildValue("KKKN", (unsigned long long)found.bytes, (unsigned long long)found.least,
                         (unsigned long long)found.room, PyBool_FromLong(found.is_guess));
}

static PyObject *room_is_contested(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(inferpool_private_room_is_contested());
}

static PyObject *count_failed_request(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *outer;
    int busy;
    if (!PyArg_ParseTuple(arguments, "Op", &outer, &busy))
        return NULL;
    inferpool_private_count_failed_request(outer == Py_None ? NULL : request_of(outer), busy);
    Py_RETURN_NONE;
}

static PyObject *poll_requests(PyObject *Py_UNUSED(module), PyObject *number) {
    uint32_t seen = (uint32_t)PyLong_AsUnsignedLongMask(number);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLong(inferpool_private_poll_requests(seen));
}

static PyMethodDef handle_methods[] = {
    {"run", run, METH_VARARGS, NULL},
    {"start", start, METH_NOARGS, NULL},
    {"finish", finish, METH_O, NULL},
    {"verdict", verdict, METH_NOARGS, NULL},
    {"is_waiting", is_waiting, METH_NOARGS, NULL},
    {"is_part", is_part, METH_NOARGS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot handle_slots[] = {
    {Py_tp_new, handle_new},
    {Py_tp_dealloc, handle_dealloc},
    {Py_tp_methods, handle_methods},
    {0, NULL},
};

static PyMethodDef functions[] = {
    {"admission_is_on", admission_is_on, METH_NOARGS, NULL},
    {"any_request_waits", any_request_waits, METH_NOARGS, NULL},
    {"estimate", estimate, METH_VARARGS, NULL},
    {"room_is_contested", room_is_contested, METH_NOARGS, NULL},
    {"count_failed_request", count_failed_request, METH_VARARGS, NULL},
    {"poll_requests", poll_requests, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static bool add_constants(PyObject *module) {
    return PyModule_AddIntMacro(module, RERUN) == 0 &&
           PyModule_AddIntMacro(module, COROUTINE) == 0 &&
           PyModule_AddIntMacro(module, HAS_FALLBACK) == 0 &&
           PyModule_AddIntMacro(module, SPLITS_FIRST) == 0 &&
           PyModule_AddIntConstant(module, "SERVED", INFERPOOL_OK) == 0 &&
           PyModule_AddIntConstant(module, "BUSY", INFERPOOL_ERROR_BUSY) == 0 &&
           PyModule_AddIntConstant(module, "TOO_LARGE", INFERPOOL_PRIVATE_TOO_LARGE) == 0 &&
           PyModule_AddIntMacro(module, FAILED) == 0;
}

PyMODINIT_FUNC PyInit__request_core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "inferpool._request_core",
                                     .m_size = -1, .m_methods = functions};
    static PyType_Spec spec = {"inferpool._request_core.RequestHandle", sizeof(handle_object), 0,
                               Py_TPFLAGS_DEFAULT, handle_slots};
    gil_init();
    PyObject *module = input_shapes_init() ? PyModule_Create(&definition) : NULL;
    PyObject *type = module ? PyType_FromSpec(&spec) : NULL;
    if (type && PyModule_AddType(module, (PyTypeObject *)type) == 0 && add_constants(module))
        inferpool_private_set_sleep_hooks(release_gil_if_held, take_gil_back);
    else
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
