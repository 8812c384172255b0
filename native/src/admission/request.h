/* A request from its arrival to its verdict. inferpool_requests.h has the other calls. */
#ifndef ADMISSION_REQUEST_H
#define ADMISSION_REQUEST_H

#include "admission/queue.h"

/* Waits if need be, and binds the calling thread. Returns false if the wait has timed out. */
bool request_start(Request *request);
/* Returns whether it has joined the queue again, for a rerun. */
bool request_finish(Request *request, inferpool_status outcome);
/* How long it has waited since the last such call. */
uint64_t request_take_wait_ns(Request *request);

#endif
