/* Telling that no request under way is working, perhaps because each waits for one in the queue. */
#ifndef ADMISSION_STALL_H
#define ADMISSION_STALL_H

#include "admission/turns.h"

typedef struct Stall {
    uint64_t looked_ns;    /* or the end of a pause in the looking */
    uint64_t asleep_ns;    /* how long their threads have been seen asleep */
    uint64_t allocated_ns; /* when the pool's live bytes were last seen to change */
    size_t live;
    unsigned halvings; /* of the patience: in some programs every request is like this */
} Stall;

/* Reads /proc for each seat, but only every few milliseconds. */
void stall_watch(Stall *stall, const Scene *scene, size_t live, uint64_t now);
/* Whether a request that may wait `wait_ns` should be let in though it is not its turn.
 * `at_once` is for one that they are known to wait for. */
bool stall_lets_in(Stall *stall, const Scene *scene, bool at_once, uint64_t wait_ns);
/* A request has ended. */
void stall_note_progress(Stall *stall);

bool thread_is_stopped(pid_t thread);

#endif
