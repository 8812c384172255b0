#include <Python.h>

#include "python_lines.h"

enum { MOST_LINES = 4, NEAREST_FRAMES = 8 };

static kit_place swallowing[MOST_LINES];
static size_t swallowing_count;

static kit_place place_of(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DecRef((PyObject *)code);
    return (kit_place){frame, code, PyFrame_GetLineNumber(frame)};
}

kit_place python_line_now(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyFrameObject *frame = PyEval_GetFrame();
    kit_place place = frame ? place_of(frame) : (kit_place){0};
    PyGILState_Release(gil);
    return place;
}

static bool is_swallowing(kit_place place) {
    for (size_t i = 0; i < swallowing_count; i++) {
        if (swallowing[i].code == place.code && swallowing[i].line == place.line) {
            return true;
        }
    }
    return false;
}

void python_line_record_swallowing(void) {
    kit_place place = python_line_now();
    if (swallowing_count < MOST_LINES && !is_swallowing(place)) {
        swallowing[swallowing_count++] = place;
    }
}

/* Borrowed: a running frame keeps its caller alive. */
static PyFrameObject *caller_of(PyFrameObject *frame) {
    PyObject *caller = PyObject_GetAttrString((PyObject *)frame, "f_back");
    Py_DecRef(caller);
    return caller == Py_None ? NULL : (PyFrameObject *)caller;
}

bool python_line_swallows(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    bool found = false;
    PyFrameObject *frame = PyEval_GetFrame();
    for (int depth = 0; frame && !found && depth < NEAREST_FRAMES; depth++) {
        found = is_swallowing(place_of(frame));
        frame = caller_of(frame);
    }
    PyGILState_Release(gil);
    return found;
}
