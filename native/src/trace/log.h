/* Appending records to the profile. They go into a shared mapping, so an append costs no system
 * call and what was appended outlives a SIGKILL. The caller holds the recorder's lock. */
#ifndef TRACE_LOG_H
#define TRACE_LOG_H

#include "trace/format.h"

#include <stdbool.h>
#include <stddef.h>

/* Takes over the descriptor of an empty file, and fills in the rest of `header`. */
void log_open(int descriptor, FileHeader header, uint64_t size_cap);
/* False as well once the size cap or a failure has ended the log; appends are then dropped. */
bool log_is_open(void);
/* Stamps the record with the time and the thread. */
void log_append(RecordKind kind, uint32_t label, uint64_t a, uint64_t b);
/* The text's pieces, then a record whose `b` is its length. */
void log_append_text(RecordKind kind, uint32_t label, uint64_t a, const char *text, size_t length);
bool log_is_ring(void);
/* In a flight recording, whether log_begin_segment must come before the next step's records. */
bool log_segment_is_full(void);
/* Overwrites the oldest segment, once the ring has gone round. */
void log_begin_segment(uint64_t live_bytes);
void log_add_digest(const Digest *digest);
/* The time of the latest record. */
uint64_t log_time(void);
void log_close(void);
/* Writes the ending that the file is to show if the process ends without closing it. */
void log_expect_ending(Ending ending);
/* In a forked child: lets go of the parent's file without touching it. */
void log_abandon(void);

#endif
