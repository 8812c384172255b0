#include "admission/stall.h"

#include "base/cancellation.h"
#include "base/os.h"

#include <stdio.h>
#include <string.h>

#define LOOK_GAP (4 * MILLISECOND)
#define PAUSE_WHILE_THEY_WORK (20 * MILLISECOND)
#define LONGEST_GAP (100 * MILLISECOND)
#define ALLOCATION_ECHO (40 * MILLISECOND)
#define PATIENCE SECOND
#define MOST_HALVINGS 6
#define LEAST_PATIENCE (PATIENCE >> MOST_HALVINGS)
/* A thread that polls is awake now and then; one that works is awake far more often. */
#define AWAKE_WEIGHT 8

/* The letter that ps shows, or '?'. */
static char state_of(pid_t thread) {
    DEFER_CANCELLATION();
    char path[64], text[128];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/stat", thread, thread);
    const char *name_end = os_read_file(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    return (char)(name_end && name_end[1] ? name_end[2] : '?');
}

bool thread_is_stopped(pid_t thread) {
    return state_of(thread) == 'T';
}

/* A thread that has ended, or cannot be seen, counts as asleep: to wait on may be to hang. */
static bool is_asleep(const Crowd *crowd) {
    for (size_t i = 0; i < crowd->seat_count; i++) {
        char state = state_of(crowd->seats[i].thread);
        if (state == 'R' || state == 'D')
            return false;
    }
    return true;
}

void stall_watch(Stall *stall, const Scene *scene, size_t live, uint64_t now) {
    uint64_t gap = excess_over(now, stall->looked_ns);
    if (gap < LOOK_GAP)
        return;
    stall->looked_ns = now;
    if (gap > LONGEST_GAP)
        gap = LOOK_GAP;
    if (live != stall->live)
        stall->allocated_ns = now;
    stall->live = live;
    /* A thread that competes for Python's lock is mostly asleep too, but goes on allocating. */
    bool may_be_working = now - stall->allocated_ns < ALLOCATION_ECHO;
    if (is_asleep(&scene->own) && is_asleep(&scene->others))
        stall->asleep_ns += may_be_working ? gap / AWAKE_WEIGHT : gap;
    else
        stall->asleep_ns = excess_over(stall->asleep_ns, AWAKE_WEIGHT * gap);
    if (!stall->asleep_ns)
        stall->looked_ns += PAUSE_WHILE_THEY_WORK;
}

bool stall_lets_in(Stall *stall, const Scene *scene, bool at_once, uint64_t wait_ns) {
    uint64_t patience = at_once ? LEAST_PATIENCE : PATIENCE >> stall->halvings;
    /* A program that never asked for turns must not fail for them. */
    if (scene_is_all_automatic(scene))
        patience = smaller(patience, wait_ns / 2);
    if (stall->asleep_ns <= patience)
        return false;
    stall->asleep_ns = 0;
    if (!at_once && stall->halvings < MOST_HALVINGS)
        stall->halvings++;
    return true;
}

void stall_note_progress(Stall *stall) {
    /* They slept, and woke with no help. */
    if (stall->halvings && stall->asleep_ns > (PATIENCE >> stall->halvings) / 2)
        stall->halvings--;
    stall->asleep_ns = 0;
}
