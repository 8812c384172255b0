/* torch gives a tensor its new shape before it grows the storage. A refusal between the two would
 * leave a tensor that reaches past its memory. */
#ifndef INFERPOOL_TORCH_RESIZING_H
#define INFERPOOL_TORCH_RESIZING_H

#include <stdbool.h>

/* Makes `resize_`, which `out=` and many operators use too, put the old shape back when it fails.
 * `c10` is that library's handle. Where this cannot be done, no resize is refused. */
void resizing_guard(void *c10);

/* Whether a refusal now would break a tensor that is being resized. Reads the stack. */
bool resizing_is_unguarded(void);

#endif
