/* A user's own NumPy handler, built against NumPy's real headers, which also check ours. */
#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include "numpy_abi.h"

#define SAME_PLACE(ours, theirs)                                                                   \
    _Static_assert(offsetof(numpy_handler, ours) == offsetof(PyDataMem_Handler, theirs), #ours)

SAME_PLACE(version, version);
SAME_PLACE(context, allocator.ctx);
SAME_PLACE(allocate, allocator.malloc);
SAME_PLACE(allocate_zeroed, allocator.calloc);
SAME_PLACE(reallocate, allocator.realloc);
SAME_PLACE(release, allocator.free);
_Static_assert(sizeof(numpy_handler) == sizeof(PyDataMem_Handler), "size");
_Static_assert(NUMPY_FIRST_API_WITH_HANDLERS == NPY_1_22_API_VERSION, "first version");

int slots_match(void) {
    import_array1(0);
    return PyArray_API[NUMPY_SLOT_ABI_VERSION] == (void *)PyArray_GetNDArrayCVersion &&
           PyArray_API[NUMPY_SLOT_API_VERSION] == (void *)PyArray_GetNDArrayCFeatureVersion &&
           PyArray_API[NUMPY_SLOT_DEFAULT_HANDLER] == (void *)&PyDataMem_DefaultHandler;
}

static void *own_malloc(void *context, size_t size) {
    return malloc(size);
}

static void *own_calloc(void *context, size_t count, size_t item_size) {
    return calloc(count, item_size);
}

static void *own_realloc(void *context, void *block, size_t size) {
    return realloc(block, size);
}

static void own_free(void *context, void *block, size_t size) {
    free(block);
}

static PyDataMem_Handler handler = {
    "own", 1, {NULL, own_malloc, own_calloc, own_realloc, own_free}};

int use_own_handler(int wanted) {
    import_array1(0);
    PyObject *capsule = wanted ? PyCapsule_New(&handler, NUMPY_HANDLER_CAPSULE, NULL) : NULL;
    return PyDataMem_SetHandler(capsule) != NULL;
}
