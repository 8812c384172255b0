/* Whose turn it is: the rules, apart from any state. */
#ifndef ADMISSION_TURNS_H
#define ADMISSION_TURNS_H

#include "budget/budget.h"

#include <sys/types.h>

/* With more requests under way than this, none passes another, and none is seen to be stuck. */
#define MOST_SEATS 10

typedef enum Company {
    COMPANY_ANY,
    COMPANY_ELSEWHERE, /* only in other processes, so that it can be measured */
    COMPANY_NONE
} Company;

typedef struct Claim {
    uint64_t ticket;
    size_t bytes;
    Company company;
} Claim;

/* A request under way. */
typedef struct Seat {
    uint64_t ticket;
    size_t bytes;
    pid_t thread;
    bool automatic;
} Seat;

/* The requests of a process, or of several. */
typedef struct Crowd {
    size_t running, promised;
    Company company; /* the least that any of them allows */
    size_t seat_count;
    Seat seats[MOST_SEATS];
    bool has_head;
    Claim head; /* the one that has waited longest */
} Crowd;

typedef struct Scene {
    RequestRoom room;
    Crowd own, others;
} Scene;

static inline size_t scene_room(const Scene *scene) {
    return smaller(scene->room.own, scene->room.group);
}

void crowd_add(Crowd *crowd, Seat seat, Company company);
/* Of the requests under way. */
bool scene_is_all_automatic(const Scene *scene);
/* Whether there is room for the claim beside what is under way. */
bool turn_fits(const Scene *scene, Claim claim);
/* The claim that has waited longest. The process must have one. */
Claim turn_head(const Scene *scene);
/* One more than the most that a later claim may take and never delay the head: 0 if none may. */
size_t turn_passing_bound(const Scene *scene);

#endif
