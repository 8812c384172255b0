/* The queue in which the default pool's requests wait until what they need is there.
 *
 * Whichever thread comes by lets in all whose turn it is, so a waiting request needs no thread. */
#ifndef ADMISSION_ADMISSION_H
#define ADMISSION_ADMISSION_H

#include "admission/gauge.h"

void admission_init(Meter meter);
void admission_set_wait(uint64_t wait_ns);
bool admission_is_on(void);

/* `request` is zeroed but for its order. */
void admission_enter(inferpool_request *request);
/* Its thread is about to start the work. */
void admission_take_up(inferpool_request *request);
Stage admission_leave(inferpool_request *request, RequestEnding ending);
/* Takes it off the lists, whatever its stage and its parts. */
void admission_forget(inferpool_request *request);
void admission_set_contents(inferpool_request *request, uint64_t contents);
void admission_set_awaited(inferpool_request *request, bool awaited);
bool admission_begin_part(inferpool_request *request);
void admission_end_part(inferpool_request *request);
bool admission_thread_is_inside(void);

/* Returns the ledger's count of changes from before it looked. */
uint32_t admission_review(void);

/* Takes no lock. */
void admission_add_stats(const Budget *budget, inferpool_stats *stats);

void admission_before_fork(void);
void admission_after_fork(bool in_child);

#endif
