/* Which request each thread works for. admission.h has the calls that count its allocations. */
#ifndef ADMISSION_METER_H
#define ADMISSION_METER_H

#include "admission/queue.h"

/* The request that the calling thread works for, directly or in a part of it, or NULL. */
Request *meter_request(void);

/* These need the queue's lock. */

/* Counts the calling thread's allocations for the request. */
void meter_bind(Request *request);
/* From any thread. On the request's own, the binding that it replaced holds again. */
void meter_unbind(Request *request);
/* Drops one of the request's members. With the last its need is learned and it leaves the queue. */
void meter_release(Request *request, uint64_t now);
/* Whether the request joins the queue again if it fails with this refusal. */
bool meter_reruns_after(const Request *request, const Refusal *refusal);
/* Whether nothing is live that could be waited for. */
bool meter_is_alone(const RoomDetails *details);

#endif
