#include "gil.h"

#include <dlfcn.h>
#include <stdbool.h>

static PyThreadState *(*running_state)(void);

void gil_init(void) {
    /* Neither is in the limited API. Python 3.13 gave it the first name. */
    void *found = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
    running_state = found ? found : dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
}

/* PyGILState_Check would not do: it says yes to every thread once a subinterpreter was made. */
PyThreadState *gil_state_if_held(void) {
    PyThreadState *running = running_state ? running_state() : NULL;
    bool is_own = running && Py_IsInitialized() && running == PyGILState_GetThisThreadState();
    return is_own ? running : NULL;
}
