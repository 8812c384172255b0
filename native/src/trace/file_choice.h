/* Choosing a file of this process's own. Nothing that has contents is ever written to. */
#ifndef TRACE_FILE_CHOICE_H
#define TRACE_FILE_CHOICE_H

#include "inferpool.h"

/* Opens and locks `path` if it is missing or empty, or else, if it is another recording,
 * a new `path`.PID. */
inferpool_status open_recording(const char *path, int *descriptor, bool *is_sibling);
inferpool_status open_sibling_recording(const char *path, int *descriptor);

#endif
