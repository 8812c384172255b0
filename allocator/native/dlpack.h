/* The structures of DLPack 1.0 and of the unversioned form before it, and capsules of them. */
#ifndef INFERPOOL_TENSOR_DLPACK_H
#define INFERPOOL_TENSOR_DLPACK_H

#include "layout.h"
#include "storage.h"

enum { DLPACK_DEVICE_CPU = 1, DLPACK_FLAG_COPIED = 2 };

typedef struct dlpack_view {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *dims;
    int64_t *strides; /* in elements */
    uint64_t byte_offset;
} dlpack_view;

typedef struct dlpack_legacy {
    dlpack_view view;
    void *owner;
    void (*deleter)(struct dlpack_legacy *);
} dlpack_legacy;

typedef struct dlpack_versioned {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct dlpack_versioned *);
    uint64_t flags;
    dlpack_view view;
} dlpack_versioned;

/* The capsule takes its own reference to `storage`. */
PyObject *dlpack_capsule(tensor_storage *storage, const tensor_layout *layout, uint8_t type_code,
                         bool versioned, bool copied);
/* Another library's capsule as (address, shape, strides or None, type code, bits). The capsule is
 * not consumed: the data stays valid for as long as the capsule lives. */
PyObject *dlpack_read(PyObject *module, PyObject *capsule);

#endif
