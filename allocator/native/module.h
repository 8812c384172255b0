/* inferpool._tensor_core: the state of tensors, and every step that changes it.
 *
 * The GIL is the only lock. No step runs Python code or makes a container, either of which can
 * let another thread in, between checking a tensor's state and acting on it. */
#ifndef INFERPOOL_TENSOR_MODULE_H
#define INFERPOOL_TENSOR_MODULE_H

#include "layout.h"
#include "storage.h"

typedef struct tensor_object tensor_object;

/* One pool's tensors that are not released, oldest first. It does not keep them alive. */
typedef struct registry_object {
    PyObject ob_base;
    inferpool_pool *pool;
    inferpool_tag tag;
    size_t largest_nbytes;
    tensor_object *first, *last;
} registry_object;

#define NO_CONSUMERS (-1)

struct tensor_object {
    PyObject ob_base;
    tensor_storage *storage; /* NULL once released */
    bool growing;
    Py_ssize_t consumers_left;
    registry_object *registry;
    tensor_object *previous, *next;
    PyObject *pool, *dtype, *name;
    tensor_layout layout;
};

extern PyType_Spec registry_spec, tensor_spec, pin_spec;
extern PyTypeObject *tensor_type, *pin_type;
extern PyObject *capacity_error;

/* Whether `status` is success; if not, its exception is set. */
bool succeeded(inferpool_status status);
/* The last step of every deallocator here. */
void free_instance(PyObject *object);

void registry_remove(tensor_object *tensor);
void registry_note_size(registry_object *registry, Py_ssize_t nbytes);

/* Takes over one reference to `storage`, even when it fails. */
PyObject *pin_new(tensor_storage *storage, tensor_layout layout, PyObject *dtype);

#endif
