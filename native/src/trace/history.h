/* A flight recording's digest of each second, which outlasts the events in its ring.
 * The caller holds the recorder's lock. */
#ifndef TRACE_HISTORY_H
#define TRACE_HISTORY_H

#include "base/process.h"

void history_reset(void);
void history_see_live(size_t least, size_t most);
void history_see_allocation(size_t bytes);
void history_see_import(void);
/* Writes the digest once its second is over. */
void history_see_sample(size_t live, size_t resident, ProcessMemory process);

#endif
