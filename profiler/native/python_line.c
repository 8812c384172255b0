#include "python_line.h"

#include "gil.h"
#include "inferpool_host.h"

#define LIBRARY_RANK 1
#define USER_RANK 2
#define MAX_FRAMES 64
#define LIBRARY_LINE_BYTES 200

static PyObject *file_ranks, *name_of_back, *name_of_file, *name_of_function;

static bool is_main_interpreter(PyThreadState *state) {
    return PyInterpreterState_GetID(PyThreadState_GetInterpreter(state)) == 0;
}

/* This codec and error handler are built in: they run no Python. */
static PyObject *encoded_attribute(PyFrameObject *frame, PyObject *name) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    PyObject *value = PyObject_GetAttr(code, name);
    PyObject *bytes = value ? PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass") : NULL;
    Py_XDECREF(value);
    Py_DECREF(code);
    return bytes;
}

static long rank_of(const char *file) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(file_ranks); i++) {
        PyObject *entry = PyTuple_GetItem(file_ranks, i);
        if (strstr(file, PyBytes_AsString(PyTuple_GetItem(entry, 0))))
            return PyLong_AsLong(PyTuple_GetItem(entry, 1));
    }
    return USER_RANK;
}

static size_t describe(PyFrameObject *frame, const char *file, char *text, size_t size) {
    PyObject *function = encoded_attribute(frame, name_of_function);
    if (!function)
        return 0;
    /* Keep the end of a path that is too long, since it has the file's name. */
    size_t length = strlen(file), room = size * 3 / 4;
    int written = snprintf(text, size, "%s:%d in %s", file + (length > room ? length - room : 0),
                           PyFrame_GetLineNumber(frame), PyBytes_AsString(function));
    Py_DECREF(function);
    return (size_t)written < size ? (size_t)written : size - 1;
}

/* Gives up the reference to `frame`. */
static PyFrameObject *caller_of(PyFrameObject *frame) {
    PyObject *back = PyErr_Occurred() ? NULL : PyObject_GetAttr((PyObject *)frame, name_of_back);
    Py_DECREF((PyObject *)frame);
    if (back == Py_None)
        Py_CLEAR(back);
    return (PyFrameObject *)back;
}

/* The innermost frame of the highest rank. If that is the user's and has called a library, a
 * newline and the library's innermost frame follow. */
static size_t describe_best_frame(PyThreadState *state, char *text, size_t size) {
    char library[LIBRARY_LINE_BYTES];
    size_t length = 0, library_length = 0;
    long best = -1;
    PyFrameObject *frame = PyThreadState_GetFrame(state);
    for (int depth = 0; frame && depth < MAX_FRAMES; depth++, frame = caller_of(frame)) {
        PyObject *file = encoded_attribute(frame, name_of_file);
        long rank = file ? rank_of(PyBytes_AsString(file)) : -1;
        if (rank > best) {
            best = rank;
            length = describe(frame, PyBytes_AsString(file), text, size);
            if (rank == LIBRARY_RANK)
                library_length = describe(frame, PyBytes_AsString(file), library, sizeof library);
        }
        Py_XDECREF(file);
        if (best == USER_RANK)
            break;
    }
    Py_XDECREF((PyObject *)frame);
    if (best == USER_RANK && library_length && length + library_length < size) {
        text[length++] = '\n';
        memcpy(text + length, library, library_length);
        length += library_length;
    }
    return length;
}

/* Python may have called malloc from the middle of its own allocator, which frames come from. */
static bool interrupts_interpreter(void) {
    return inferpool_private_malloc_is_serving &&
           inferpool_private_malloc_is_serving((const void *)PyThreadState_GetFrame);
}

size_t python_line(char *text, size_t size) {
    PyThreadState *state = gil_state_if_held();
    if (!state || !is_main_interpreter(state) || interrupts_interpreter())
        return 0;
    /* Making a frame object can start a collection, and with it any finalizer, in the middle of
     * a runtime's allocation. The caller may also be on its way out with an exception. */
    PyObject *type, *value, *traceback;
    int was_collecting = PyGC_Disable();
    PyErr_Fetch(&type, &value, &traceback);
    size_t length = describe_best_frame(state, text, size);
    PyErr_Restore(type, value, traceback);
    if (was_collecting)
        PyGC_Enable();
    return length;
}

bool python_line_prepare(PyObject *ranks) {
    if (!is_main_interpreter(PyThreadState_Get()))
        return false;
    if (file_ranks)
        return true;
    gil_init();
    name_of_back = PyUnicode_InternFromString("f_back");
    name_of_file = PyUnicode_InternFromString("co_filename");
    name_of_function = PyUnicode_InternFromString("co_name");
    PyErr_Clear();
    if (name_of_back && name_of_file && name_of_function)
        file_ranks = Py_NewRef(ranks);
    return file_ranks;
}
