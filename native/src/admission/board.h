/* Each process shows its requests on a board in its ledger slot, and reads the others' boards.
 * Outside a group there are no others.
 *
 * No lock spans processes. A process posts a claim and then reads the boards, so of two that claim
 * at once at least one sees the other, and withdraws. The caller holds admission's lock. */
#ifndef ADMISSION_BOARD_H
#define ADMISSION_BOARD_H

#include "admission/turns.h"

/* What the process would have under way, if the claim that it is trying stands. */
void board_post_claim(size_t running, size_t promised, Company company);
/* Replaces any claim. */
void board_post(const Crowd *own, uint64_t admissions, uint64_t now);
void board_read_others(Crowd *others, uint64_t now);
/* Finds the processes that are dead or stopped. A few system calls each. */
void board_inspect_others(void);

/* These two need no lock. */

typedef struct Neighbours {
    uint64_t admissions; /* changes when one starts a request */
    size_t running;
    bool waiting;
} Neighbours;

Neighbours board_neighbours(void);
bool board_others_run(uint64_t ticket);

#endif
