#include "endings.h"

#include "inferpool_trace.h"

#include <signal.h>
#include <unistd.h>

static PyObject *find(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

static Originals *originals_of(PyObject *module) {
    return PyModule_GetState(module);
}

int endings_prepare(PyObject *module) {
    Originals *originals = originals_of(module);
    originals->exit = find("posix", "_exit");
    originals->kill = originals->exit ? find("posix", "kill") : NULL;
    originals->raise_signal = originals->kill ? find("_signal", "raise_signal") : NULL;
    return originals->raise_signal ? 0 : -1;
}

static bool equals(PyObject *number, long value) {
    int overflow;
    return PyLong_Check(number) && PyLong_AsLongAndOverflow(number, &overflow) == value;
}

static bool is_fatal_sigterm(PyObject *number) {
    struct sigaction action;
    return equals(number, SIGTERM) && sigaction(SIGTERM, NULL, &action) == 0 &&
           action.sa_handler == SIG_DFL;
}

static PyObject *after_surviving(bool was_noted, PyObject *result) {
    if (was_noted)
        inferpool_private_trace_note_survival();
    return result;
}

PyObject *note_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    inferpool_private_trace_note_exit(false);
    Py_RETURN_NONE;
}

PyObject *noted_exit(PyObject *module, PyObject *arguments, PyObject *keywords) {
    inferpool_private_trace_note_exit(false);
    return after_surviving(true, PyObject_Call(originals_of(module)->exit, arguments, keywords));
}

PyObject *noted_kill(PyObject *module, PyObject *arguments) {
    bool ends = PyTuple_Size(arguments) == 2 && equals(PyTuple_GetItem(arguments, 0), getpid()) &&
                is_fatal_sigterm(PyTuple_GetItem(arguments, 1));
    if (ends)
        inferpool_private_trace_note_exit(true);
    return after_surviving(ends, PyObject_CallObject(originals_of(module)->kill, arguments));
}

PyObject *noted_raise_signal(PyObject *module, PyObject *number) {
    bool ends = is_fatal_sigterm(number);
    if (ends)
        inferpool_private_trace_note_exit(true);
    return after_surviving(
        ends, PyObject_CallFunctionObjArgs(originals_of(module)->raise_signal, number, NULL));
}
