/* Counting the arenas that hold Python's small objects. */
#ifndef PYTHON_ARENAS_H
#define PYTHON_ARENAS_H

/* With the GIL held. From then on the recorder is told of each arena that comes or goes. */
void python_arenas_count(void);

#endif
