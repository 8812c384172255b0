/* Admission's state, and how it looks at the room and at the other processes. */
#ifndef ADMISSION_GATE_H
#define ADMISSION_GATE_H

#include "admission/gauge.h"
#include "admission/stall.h"

typedef struct Gate {
    pthread_mutex_t lock;
    _Atomic(Budget *) budget;
    _Atomic uint64_t wait_ns;
    struct {
        _Atomic uint64_t waited_ns, reruns, busy, too_large, at_the_door;
    } totals;

    /* The rest is under the lock. */
    RequestList waiting, running;
    uint64_t admissions, reviewed_ns, inspected_ns;
    uint32_t changes_reviewed;
    uint64_t forked_in; /* the ticket of the request inside which this process was forked */
    uint64_t ended_ns;  /* of the latest request to end */
    pid_t ended_on;
    bool has_news;
    Stall stall;
} Gate;

extern Gate gate;

bool gate_is_in_use(void);
/* Returns the time. */
uint64_t gate_lock(void);
/* Wakes those that wait, if there is news. */
void gate_unlock(void);

/* The rest need the lock. */

bool gate_is_overdrawn(void);
Request *gate_running_on(pid_t thread);
/* Counts this process's requests into the scene, and shows them to the group. */
void gate_post(Scene *scene, uint64_t now);
void gate_read_others(Scene *scene, uint64_t now);
/* Does both, and finds the room. */
void gate_survey(Scene *scene, uint64_t now);
Grounds gate_grounds(const Scene *scene, size_t needed);

#endif
