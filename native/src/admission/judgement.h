/* What the end of a request teaches, and whether a refused one is busy or too large. */
#ifndef ADMISSION_JUDGEMENT_H
#define ADMISSION_JUDGEMENT_H

#include "admission/request.h"

/* Returns WAITING if it is to be run again. The caller holds the gate's lock. */
Stage judgement_conclude(Request *request, RequestEnding ending, uint64_t now);

#endif
