/* The module inferpool._request_core: a request's place in the core's queue. Not through cffi, so
 * that taking a place costs little, and one that is lost sight of is given up. */
#include "input_shapes.h"

#include <string.h>
#include <structmember.h>

typedef struct place_object {
    PyObject ob_base;
    inferpool_request *request;
    PyObject *weak_references;
} place_object;

static inferpool_request *request_of(PyObject *place) {
    return ((place_object *)place)->request;
}

static PyObject *place_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    inferpool_private_order order = {0};
    PyObject *name, *inputs;
    unsigned long long kind;
    int rerun, blocks;
    if (!PyArg_ParseTuple(arguments, "SKdOpp", &name, &kind, &order.shape.size, &inputs, &rerun,
                          &blocks))
        return NULL;
    strncpy(order.name, PyBytes_AsString(name), sizeof order.name - 1);
    order.kind = kind;
    order.rerun = rerun;
    order.blocks = blocks;
    order.automatic = inputs != Py_None;
    if (!order.automatic)
        order.contents = INFERPOOL_PRIVATE_CONTENTS_IRRELEVANT;
    else if (!input_shapes_read(inputs, &order.shape))
        return NULL;
    place_object *place = (place_object *)PyType_GenericAlloc(type, 0);
    if (!place)
        return NULL;
    place->request = inferpool_private_request_open(&order);
    if (place->request)
        return (PyObject *)place;
    Py_DECREF(place);
    return PyErr_NoMemory();
}

static void place_dealloc(PyObject *place) {
    PyTypeObject *type = Py_TYPE(place);
    if (((place_object *)place)->weak_references)
        PyObject_ClearWeakRefs(place);
    if (request_of(place))
        inferpool_private_request_close(request_of(place));
    PyObject_Free(place);
    Py_DECREF(type);
}

static PyObject *is_waiting(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_request_stage(request_of(place)) ==
                           INFERPOOL_PRIVATE_WAITING);
}

static PyObject *take_up(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(inferpool_private_request_take_up(request_of(place)));
}

static PyObject *leave(PyObject *place, PyObject *number) {
    long ending = PyLong_AsLong(number);
    if (PyErr_Occurred())
        return NULL;
    return PyLong_FromLong(
        inferpool_private_request_leave(request_of(place), (inferpool_private_ending)ending));
}

static PyObject *explain(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    inferpool_private_request_explain(request_of(place));
    const char *text = inferpool_last_error();
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *set_contents(PyObject *place, PyObject *digest) {
    uint64_t contents = digest == Py_None ? INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE
                                          : PyLong_AsUnsignedLongLongMask(digest) | 1ULL << 63;
    if (PyErr_Occurred())
        return NULL;
    inferpool_private_request_set_contents(request_of(place), contents);
    Py_RETURN_NONE;
}

static PyObject *set_awaited(PyObject *place, PyObject *awaited) {
    inferpool_private_request_set_awaited(request_of(place), awaited == Py_True);
    Py_RETURN_NONE;
}

static PyObject *begin_part(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_request_begin_part(request_of(place)));
}

static PyObject *end_part(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    inferpool_private_request_end_part(request_of(place));
    Py_RETURN_NONE;
}

static PyObject *wait_a_spell(PyObject *place, PyObject *Py_UNUSED(nothing)) {
    PyThreadState *state = PyEval_SaveThread();
    inferpool_private_request_wait(request_of(place));
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyObject *takes_turns(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(inferpool_private_takes_turns());
}

static PyObject *review_turns(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyThreadState *state = PyEval_SaveThread();
    uint32_t seen = inferpool_private_review_turns();
    PyEval_RestoreThread(state);
    return PyLong_FromUnsignedLong(seen);
}

static PyObject *await_turns(PyObject *Py_UNUSED(module), PyObject *number) {
    uint32_t seen = (uint32_t)PyLong_AsUnsignedLongMask(number);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    inferpool_private_await_turns(seen);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

static PyMethodDef place_methods[] = {
    {"is_waiting", is_waiting, METH_NOARGS, NULL},
    {"wait_a_spell", wait_a_spell, METH_NOARGS, NULL},
    {"take_up", take_up, METH_NOARGS, NULL},
    {"leave", leave, METH_O, NULL},
    {"explain", explain, METH_NOARGS, NULL},
    {"set_contents", set_contents, METH_O, NULL},
    {"set_awaited", set_awaited, METH_O, NULL},
    {"begin_part", begin_part, METH_NOARGS, NULL},
    {"end_part", end_part, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef place_members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(place_object, weak_references), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyType_Slot place_slots[] = {
    {Py_tp_members, place_members},
    {Py_tp_new, place_new},
    {Py_tp_dealloc, place_dealloc},
    {Py_tp_methods, place_methods},
    {0, NULL},
};

static PyMethodDef functions[] = {
    {"takes_turns", takes_turns, METH_NOARGS, NULL},
    {"review_turns", review_turns, METH_NOARGS, NULL},
    {"await_turns", await_turns, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

#define ADD_CONSTANT(name) (PyModule_AddIntConstant(module, #name, INFERPOOL_PRIVATE_##name) == 0)

PyMODINIT_FUNC PyInit__request_core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "inferpool._request_core",
                                     .m_size = -1, .m_methods = functions};
    static PyType_Spec spec = {"inferpool._request_core.Place", sizeof(place_object), 0,
                               Py_TPFLAGS_DEFAULT, place_slots};
    PyObject *module = input_shapes_init() ? PyModule_Create(&definition) : NULL;
    PyObject *type = module ? PyType_FromSpec(&spec) : NULL;
    bool complete = type && PyModule_AddType(module, (PyTypeObject *)type) == 0 &&
                    ADD_CONSTANT(WAITING) && ADD_CONSTANT(OVER) && ADD_CONSTANT(BUSY) &&
                    ADD_CONSTANT(SERVED) && ADD_CONSTANT(REFUSED) && ADD_CONSTANT(DROPPED);
    Py_XDECREF(type);
    if (!complete)
        Py_CLEAR(module);
    return module;
}
