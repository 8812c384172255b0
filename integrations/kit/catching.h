/* Whether a refusal can be thrown as a C++ exception without ending the process. */
#ifndef INFERPOOL_KIT_CATCHING_H
#define INFERPOOL_KIT_CATCHING_H

#include "libraries.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether a `catch` would be reached before a `noexcept` function, the edge of an OpenMP region,
 * the interpreter or the thread's start. Those in `rethrower`, which may be NULL, do not count. */
bool kit_throw_is_caught(const kit_library *rethrower);

#ifdef __cplusplus
}
#endif
#endif
