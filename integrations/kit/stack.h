/* Reading the calling thread's native stack. For rare paths only. */
#ifndef INFERPOOL_KIT_STACK_H
#define INFERPOOL_KIT_STACK_H

#include <stddef.h>

#include "libraries.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kit_frame {
    uintptr_t function; /* where it starts */
    uintptr_t call;     /* within the instruction that called the frame inside this one */
    kit_library library;
    const uint8_t *exception_table; /* or NULL */
} kit_frame;

typedef enum kit_verdict { KIT_GO_ON, KIT_YES, KIT_NO } kit_verdict;
typedef kit_verdict kit_judge(const kit_frame *frame, void *state);

/* Shows `judge` the frames from the innermost outwards, until it decides. The shim's innermost
 * frames are left out. KIT_GO_ON means that the stack ended first. */
kit_verdict kit_walk_stack(kit_judge *judge, void *state);

/* Whether one of the nearest `depth` frames has `part` in its exported symbol. */
bool kit_is_called_by(const char *part, int depth);

/* Code that has no symbol is recognized by addresses noted while it ran. One thread may add to a
 * set while others read it. */
typedef struct kit_addresses {
    uintptr_t at[256]; /* zero past the last */
} kit_addresses;

/* False if the set is full. */
bool kit_addresses_add(kit_addresses *set, uintptr_t address);
bool kit_addresses_hold(const kit_addresses *set, uintptr_t address);

#ifdef __cplusplus
}
#endif
#endif
