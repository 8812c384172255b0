/* A thread that was cancelled in a file operation or a join would leave the pool's locks held. */
#ifndef BASE_CANCELLATION_H
#define BASE_CANCELLATION_H

#include <pthread.h>

static inline int cancellation_disable(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void cancellation_restore(const int *before) {
    pthread_setcancelstate(*before, NULL);
}

/* Disables thread cancellation until the end of the enclosing block. */
#define DEFER_CANCELLATION()                                                                       \
    __attribute__((cleanup(cancellation_restore), unused)) int cancel_state = cancellation_disable()

#endif
