/* Whether a refused block may have been refused for other requests' sake.
 * A refusal comes under the budget's lock, so nothing here takes one. */
#ifndef ADMISSION_CROWDING_H
#define ADMISSION_CROWDING_H

#include "admission/board.h"

typedef struct Refusals {
    uint64_t all, busy;
    size_t reach; /* live bytes and the block, at the latest */
} Refusals;

void crowding_init(const Budget *of_default_pool);
/* Whether other processes' requests take from the same room. */
void crowding_set_shared(bool shared);
/* Those that do. */
Neighbours crowding_neighbours(void);

/* `undisturbed` if nothing in this process stands in its way. */
void crowding_note_start(bool undisturbed);
void crowding_note_end(void);

/* For each block that any pool refuses. Returns whether it may fit once other requests end. */
bool crowding_note_refusal(const Budget *budget, size_t live, size_t size);
Refusals crowding_refusals(void);

#endif
