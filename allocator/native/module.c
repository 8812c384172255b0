#include "module.h"

#include "dlpack.h"

PyTypeObject *tensor_type, *pin_type;
PyObject *capacity_error;

static PyObject *check_status;

bool succeeded(inferpool_status status) {
    if (status != INFERPOOL_OK) {
        Py_XDECREF(PyObject_CallFunction(check_status, "i", (int)status));
    }
    return status == INFERPOOL_OK;
}

void free_instance(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static bool import_from(const char *module_name, const char *name, PyObject **value) {
    PyObject *module = PyImport_ImportModule(module_name);
    *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *value != NULL;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__tensor_core(void) {
    static PyMethodDef functions[] = {{"read_dlpack", dlpack_read, METH_O, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "inferpool._tensor_core",
                                     .m_size = -1, .m_methods = functions};
    static PyTypeObject *registry_type;
    PyObject *module = PyModule_Create(&definition);
    if (module && import_from("inferpool._native", "check_status", &check_status) &&
        import_from("inferpool._errors", "CapacityError", &capacity_error) &&
        add_type(module, &registry_spec, &registry_type) &&
        add_type(module, &tensor_spec, &tensor_type) && add_type(module, &pin_spec, &pin_type)) {
        return module;
    }
    Py_XDECREF(module);
    return NULL;
}
