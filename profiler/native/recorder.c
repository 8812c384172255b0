/* The module inferpool.profiler._recorder: Python's side of a recording. */
#include "endings.h"
#include "python_arenas.h"
#include "python_line.h"

#include "inferpool_trace.h"

#include <limits.h>

static PyObject *start_lines(PyObject *Py_UNUSED(module), PyObject *ranks) {
    if (python_line_prepare(ranks)) {
        inferpool_private_trace_set_line_source(python_line);
        python_arenas_count();
    }
    Py_RETURN_NONE;
}

static PyObject *stop_lines(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    inferpool_private_trace_set_line_source(NULL);
    Py_RETURN_NONE;
}

static PyObject *current_path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    char path[PATH_MAX];
    if (!inferpool_private_trace_path(path, sizeof path))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(path);
}

static PyObject *note_import(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    inferpool_private_trace_note_import();
    Py_RETURN_NONE;
}

static int resume_sampler(void *Py_UNUSED(nothing)) {
    inferpool_private_trace_resume();
    return 0;
}

/* Some versions of Python count threads after their fork hooks, so this waits for the next
 * bytecode. Should the queue be full, the next event resumes the sampler. */
static PyObject *resume_soon(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    Py_AddPendingCall(resume_sampler, NULL);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"start_lines", start_lines, METH_O, NULL},
    {"stop_lines", stop_lines, METH_NOARGS, NULL},
    {"current_path", current_path, METH_NOARGS, NULL},
    {"note_import", note_import, METH_NOARGS, NULL},
    {"note_exit", note_exit, METH_NOARGS, NULL},
    {"_exit", (PyCFunction)(void (*)(void))noted_exit, METH_VARARGS | METH_KEYWORDS,
     "As os._exit."},
    {"kill", noted_kill, METH_VARARGS, "As os.kill."},
    {"raise_signal", noted_raise_signal, METH_O, "As signal.raise_signal."},
    {"resume_soon", resume_soon, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)endings_prepare}, {0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_recorder",
                                 .m_size = sizeof(Originals), .m_methods = methods,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit__recorder(void) {
    return PyModuleDef_Init(&definition);
}
