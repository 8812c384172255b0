/* Each process publishes its claims in its slot of the ledger, and reads the others' there.
 * No lock spans processes. The caller holds the queue's lock. */
#ifndef ADMISSION_GROUP_H
#define ADMISSION_GROUP_H

#include "admission/claim.h"

#include <stdbool.h>

/* Claims, in an array that takes any number: its last one then stands for all that follow. */
typedef struct ClaimList {
    Claim *claims;
    size_t count, capacity;
} ClaimList;

void claim_list_add(ClaimList *list, const Claim *claim);

/* `held` is as in QueueSnapshot. Of two processes that publish and then read, at least one sees the
 * other. */
void group_publish(const Claim *all, size_t count, size_t held, uint64_t now);
/* Adds the other processes' claims to the list. Returns the sum of their `held`, and of the caches
 * that stopped ones cannot give up. */
size_t group_read(ClaimList *list, uint64_t now);
bool group_has_waiters(void);

#endif
