/* The little that the shim needs of NumPy's C interface, the same from 1.22 on and in 2.x. */
#ifndef INFERPOOL_NUMPY_ABI_H
#define INFERPOOL_NUMPY_ABI_H

#include <stddef.h>
#include <stdint.h>

/* Positions in NumPy's table of C functions and objects. */
enum { NUMPY_SLOT_ABI_VERSION = 0, NUMPY_SLOT_API_VERSION = 211, NUMPY_SLOT_DEFAULT_HANDLER = 306 };

enum { NUMPY_NEWEST_ABI_MAJOR = 2, NUMPY_FIRST_API_WITH_HANDLERS = 15, NUMPY_HANDLER_VERSION = 1 };

#define NUMPY_HANDLER_CAPSULE "mem_handler"

typedef struct numpy_handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*allocate_zeroed)(void *context, size_t count, size_t item_size);
    void *(*reallocate)(void *context, void *block, size_t size);
    void (*release)(void *context, void *block, size_t size);
} numpy_handler;

#endif
