/* The shape of a request, from the arrays and tensors that a model is called with. */
#ifndef INFERPOOL_INPUT_SHAPES_H
#define INFERPOOL_INPUT_SHAPES_H

#include <Python.h>

#include "inferpool_requests.h"

bool input_shapes_init(void);
/* Sets the spec's shape and input_bytes. It looks into mappings, sequences and dataclasses, and
 * passes over whatever has no shape. It fails only for an exception such as KeyboardInterrupt. */
bool input_shapes_read(PyObject *inputs, inferpool_private_request_spec *spec);

#endif
