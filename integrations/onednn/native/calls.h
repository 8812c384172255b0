/* The part of oneDNN's C interface that the shim calls. Handles are `void *`, codes are `int`. */
#ifndef INFERPOOL_ONEDNN_CALLS_H
#define INFERPOOL_ONEDNN_CALLS_H

typedef struct bound_argument {
    int role;
    void *memory;
} bound_argument;

/* Filled by _library.py from the library that it loaded. */
typedef struct onednn_calls {
    int (*memory_create)(void **memory, const void *descriptor, void *engine, void *data);
    int (*memory_destroy)(void *memory);
    int (*stream_create)(void **stream, void *engine, unsigned flags);
    int (*stream_wait)(void *stream);
    int (*stream_destroy)(void *stream);
    int (*primitive_execute)(const void *primitive, void *stream, int count,
                             const bound_argument *arguments);
} onednn_calls;

enum { STREAM_IN_ORDER = 1 };

#endif
