/* The marks that the calling thread is inside. Coroutines end theirs in any order. */
#ifndef TRACE_OPEN_MARKS_H
#define TRACE_OPEN_MARKS_H

#include <stdint.h>

/* `site` is a number that is valid only in the recording numbered `file`. */
void open_marks_add(uint64_t mark, uint64_t file, uint32_t site);
void open_marks_remove(uint64_t mark);
/* The site of the thread's latest open mark, or 0. */
uint32_t open_marks_site(uint64_t file);

#endif
