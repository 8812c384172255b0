/* What the package's Python side adds to a recording. Not installed, not stable. */
#ifndef INFERPOOL_TRACE_H
#define INFERPOOL_TRACE_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Writes up to `size` bytes that name the caller's line of source and returns how many, or 0.
 * It runs inside allocations on any thread, with no lock held, and must never wait. */
typedef size_t (*inferpool_private_line_source)(char *text, size_t size);

/* NULL for none. While there is one, a fork in a program without threads also pauses the
 * sampler until the next event or inferpool_private_trace_resume. */
void inferpool_private_trace_set_line_source(inferpool_private_line_source source);
void inferpool_private_trace_resume(void);

/* Whether a recording was asked for; if so, `path` receives its absolute path. */
bool inferpool_private_trace_path(char *path, size_t size);
/* Whether a mark would be recorded now. Takes no lock. */
bool inferpool_private_trace_is_on(void);
/* Returns the number to end the mark with, or 0 if nothing is being recorded. */
uint64_t inferpool_private_trace_begin_mark(const char *name, size_t length, unsigned depth);
void inferpool_private_trace_end_mark(uint64_t mark);
/* Records an import, so that the report does not take its growth for a leak. */
void inferpool_private_trace_note_import(void);
/* Python's arenas have grown or shrunk by so much. Takes no lock. */
void inferpool_private_trace_count_python(int64_t bytes);
/* Records that the program has begun to exit, perhaps in a way that runs no destructor. The report
 * counts blocks that are freed after this as held to the end. */
void inferpool_private_trace_note_exit(bool by_sigterm);
/* Takes back inferpool_private_trace_note_exit, for a program that has gone on running. */
void inferpool_private_trace_note_survival(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
