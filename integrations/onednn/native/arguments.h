/* An op's arguments as a key, which has all that its checks and its plan depend on, and the
 * addresses of the arrays among them. They come in the order of a job's slots, then any others. */
#ifndef ONEDNN_ARGUMENTS_H
#define ONEDNN_ARGUMENTS_H

#include <Python.h>

#include "job.h"

enum { MOST_KEY_WORDS = 128 };

typedef struct array_place {
    char *start; /* NULL for an argument that is no array */
    size_t span;
    PyObject *pin; /* of a pool tensor */
} array_place;

typedef struct reading {
    size_t word_count;
    array_place arrays[GIVEN_SLOTS];
    int64_t words[MOST_KEY_WORDS];
} reading;

bool intern_name(PyObject **name, const char *text);
bool arguments_init(void);
/* `readers` is as in _repeats.py. Returns NULL, with no exception, for arguments that only Python
 * can judge. Either way the reading must be ended. */
PyObject *arguments_read(reading *found, PyObject *readers, PyObject *const *arguments,
                         Py_ssize_t count);
void arguments_end(reading *found);

#endif
