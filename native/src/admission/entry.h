/* Letting waiting requests in, or turning them away. The caller holds the gate's lock. */
#ifndef ADMISSION_ENTRY_H
#define ADMISSION_ENTRY_H

#include "admission/request.h"

void entry_enqueue(Request *request, uint64_t now);
/* Sets its claim from what is known of its need. */
void entry_size_up(Request *request, uint64_t now);
void entry_stop_waiting(Request *request, uint64_t now);
void entry_move_queue(uint64_t now);
/* After something here has made way. */
void entry_make_way(uint64_t now);

#endif
