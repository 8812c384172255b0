#include <Python.h>

#include "gil.h"
#include "inferpool_requests.h"

#include <dlfcn.h>

static PyThreadState *(*running_state)(void);

/* PyGILState_Check would not do: it says yes to every thread once a subinterpreter was made. */
static void *release_if_held(void) {
    PyThreadState *running = running_state();
    bool is_held = running && Py_IsInitialized() && running == PyGILState_GetThisThreadState();
    return is_held ? PyEval_SaveThread() : NULL;
}

static void take_back(void *state) {
    if (state)
        PyEval_RestoreThread(state);
}

void gil_release_in_waits(void) {
    /* Neither is in the limited API. Python 3.13 gave it the first name. */
    void *found = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
    running_state = found ? found : dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    inferpool_private_set_sleep_hooks(release_if_held, take_back);
}
