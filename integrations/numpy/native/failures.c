#include <Python.h>

#include "failures.h"

#include <pthread.h>

enum { FAILURES_KEPT = 1024, MESSAGE_BYTES = 320 };

/* The frame and code are only compared. A reference would keep the frame's arrays alive, just
 * when memory is short. */
typedef struct failure {
    pthread_t thread;
    size_t size;
    const void *frame;
    const void *code;
    int line;
    bool refused;
    char message[MESSAGE_BYTES];
} failure;

static failure ring[FAILURES_KEPT];
static size_t next_index;

static failure *nth_latest(size_t n) {
    return &ring[(next_index - 1 - n) % FAILURES_KEPT];
}

static void note_python_line(failure *record) {
    PyFrameObject *frame = PyEval_GetFrame();
    if (frame) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        record->frame = frame;
        record->code = code;
        record->line = PyFrame_GetLineNumber(frame);
        Py_DecRef((PyObject *)code);
    }
}

void failures_record(size_t size, const char *refusal) {
    failure record = {.thread = pthread_self(), .size = size, .refused = refusal != NULL};
    snprintf(record.message, sizeof record.message, "%s", refusal ? refusal : "");
    PyGILState_STATE gil = PyGILState_Ensure();
    note_python_line(&record);
    ring[next_index++ % FAILURES_KEPT] = record;
    PyGILState_Release(gil);
}

const char *failures_claim(size_t size) {
    for (size_t n = 0; n < FAILURES_KEPT; n++) {
        failure *record = nth_latest(n);
        if (!pthread_equal(record->thread, pthread_self())) {
            continue;
        }
        if (record->size != size) {
            return NULL;
        }
        const char *message = record->refused ? record->message : NULL;
        record->refused = false;
        record->frame = NULL;
        if (n == 0) {
            next_index--; /* so that claimed failures push no others out */
        }
        return message;
    }
    return NULL;
}

bool failures_refused_at(const void *frame, const void *code, int line) {
    for (size_t n = 0; n < FAILURES_KEPT; n++) {
        const failure *record = nth_latest(n);
        if (record->frame == frame && record->code == code && record->line == line) {
            return record->refused;
        }
    }
    return false;
}
