/* Private mappings of the weight store's files, which torch takes for blocks of its own. */
#ifndef INFERPOOL_TORCH_MAPPINGS_H
#define INFERPOOL_TORCH_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>

/* The mapping that this thread has offered for an allocation of this size, or NULL. */
void *mappings_take(size_t size);
/* Unmaps the block if it is one of them. */
bool mappings_release(void *block);

#endif
