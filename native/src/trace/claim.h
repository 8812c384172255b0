/* Choosing a file of this process's own. Nothing that has contents is ever written to. */
#ifndef TRACE_CLAIM_H
#define TRACE_CLAIM_H

#include "inferpool.h"

/* Opens and locks `path` if it is missing or empty, or else, if it is another recording,
 * a new `path`.PID. */
inferpool_status claim_file(const char *path, int *descriptor, bool *is_sibling);
inferpool_status claim_sibling(const char *path, int *descriptor);

#endif
