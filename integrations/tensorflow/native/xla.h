/* What a failed allocation needs inside an XLA computation. */
#ifndef INFERPOOL_TENSORFLOW_XLA_H
#define INFERPOOL_TENSORFLOW_XLA_H

#include "inferpool.h"

/* Whether XLA made the allocation being served. Reads the stack. */
bool is_called_by_xla();
void note_xla_failure(inferpool_status status, size_t size);

/* A computation that cannot get its buffers frees those of the variables that it was to update,
 * though the variables still use them. Whether the free being served is one of those. */
bool is_spurious_xla_free();
/* A thread that allocates again has left any failed computation behind. */
void forget_xla_failure();

#endif
