/* Letting Python's other threads run while one sleeps in the core. */
#ifndef INFERPOOL_GIL_H
#define INFERPOOL_GIL_H

/* From now on, a thread that waits for memory gives up the GIL meanwhile, if it has it. */
void gil_release_in_waits(void);

#endif
