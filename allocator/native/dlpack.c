#include "dlpack.h"

#include <stdlib.h>
#include <string.h>

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static const char LEGACY_NAME[] = "dltensor";
static const char VERSIONED_NAME[] = "dltensor_versioned";

typedef struct dlpack_export {
    union {
        dlpack_legacy legacy;
        dlpack_versioned versioned;
    };
    tensor_storage *storage;
    int64_t dims_then_strides[];
} dlpack_export;

static void end_export(dlpack_export *export) {
    storage_drop(export->storage);
    free(export);
}

static void delete_legacy(dlpack_legacy *managed) {
    end_export(managed->owner);
}

static void delete_versioned(dlpack_versioned *managed) {
    end_export(managed->owner);
}

static void end_if_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY_NAME) || PyCapsule_IsValid(capsule, VERSIONED_NAME)) {
        end_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    }
}

static dlpack_view describe(dlpack_export *export, const tensor_layout *layout, uint8_t type_code) {
    int64_t *dims = export->dims_then_strides, *strides = dims + layout->rank;
    memcpy(dims, layout->dims, (size_t)layout->rank * sizeof *dims);
    layout_strides(layout, 1, strides);
    return (dlpack_view){
        .data = export->storage->address,
        .device_type = DLPACK_DEVICE_CPU,
        .rank = layout->rank,
        .type_code = type_code,
        .type_bits = (uint8_t)(layout->itemsize * 8),
        .type_lanes = 1,
        .dims = dims,
        .strides = strides,
    };
}

PyObject *dlpack_capsule(tensor_storage *storage, const tensor_layout *layout, uint8_t type_code,
                         bool versioned, bool copied) {
    dlpack_export *export = malloc(sizeof *export + 2 * (size_t)layout->rank * sizeof(int64_t));
    if (!export) {
        return PyErr_NoMemory();
    }
    export->storage = storage_hold(storage);
    dlpack_view view = describe(export, layout, type_code);
    if (versioned) {
        export->versioned = (dlpack_versioned){
            .major = 1,
            .owner = export,
            .deleter = delete_versioned,
            .flags = copied ? DLPACK_FLAG_COPIED : 0,
            .view = view,
        };
    } else {
        export->legacy = (dlpack_legacy){.view = view, .owner = export, .deleter = delete_legacy};
    }
    PyObject *capsule =
        PyCapsule_New(export, versioned ? VERSIONED_NAME : LEGACY_NAME, end_if_unconsumed);
    if (!capsule) {
        end_export(export);
    }
    return capsule;
}

static const dlpack_view *view_in(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY_NAME)) {
        return &((dlpack_legacy *)PyCapsule_GetPointer(capsule, LEGACY_NAME))->view;
    }
    const dlpack_versioned *managed = PyCapsule_IsValid(capsule, VERSIONED_NAME)
                                          ? PyCapsule_GetPointer(capsule, VERSIONED_NAME)
                                          : NULL;
    return managed && managed->major == 1 ? &managed->view : NULL;
}

PyObject *dlpack_read(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const dlpack_view *view = view_in(capsule);
    if (!view || view->rank < 0 || view->rank > LAYOUT_MAX_RANK) {
        return PyErr_Format(PyExc_BufferError,
                            "__dlpack__ gave no unused DLPack 1 capsule of at most %d dimensions",
                            LAYOUT_MAX_RANK);
    }
    if (view->device_type != DLPACK_DEVICE_CPU) {
        return PyErr_Format(PyExc_BufferError,
                            "the array is on DLPack device type %d: copy it to the CPU first",
                            view->device_type);
    }
    unsigned long long address = (uintptr_t)view->data + view->byte_offset;
    return Py_BuildValue("KNNii", address, dims_as_tuple(view->dims, view->rank),
                         view->strides ? dims_as_tuple(view->strides, view->rank)
                                       : Py_NewRef(Py_None),
                         view->type_lanes == 1 ? view->type_code : -1, view->type_bits);
}
