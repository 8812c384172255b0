/* Asking for huge pages exactly where NumPy's own allocator would. Needs the GIL held. */
#ifndef INFERPOOL_NUMPY_HUGE_PAGES_H
#define INFERPOOL_NUMPY_HUGE_PAGES_H

#include <Python.h>

#include <stdbool.h>

/* `get_setting` is NumPy's `_get_madvise_hugepage`, whose answer a program may change. */
void huge_pages_follow(PyObject *get_setting, bool covers_zeroed);
/* The pool's option for a new array, or 0. */
unsigned huge_pages_option(size_t size, bool zeroed);

#endif
