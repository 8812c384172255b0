#include "callers.h"

#include "kit/stack.h"
#include "python_lines.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Packages that run a program's Python code and hand its exceptions on. What lies beyond one is not
 * looked at: under a greenlet it is not even a valid stack. */
static const char *const hosts[] = {"-packages/gevent/", "-packages/greenlet/", "-packages/ray/",
                                    "-packages/torch/", "-packages/uvloop/"};

static char numpy_folder[PATH_MAX];
static kit_library interpreter;
static kit_addresses ordinary;
static kit_addresses fragile;
static kit_addresses restoring;

void callers_trust(const char *folder) {
    snprintf(numpy_folder, sizeof numpy_folder, "%s", folder);
    interpreter = kit_interpreter();
}

static bool is_numpy(kit_library library) {
    return library.path && strncmp(library.path, numpy_folder, strlen(numpy_folder)) == 0;
}

static kit_verdict record_frame(const kit_frame *frame, void *state) {
    kit_addresses *recorded = state;
    if (!is_numpy(frame->library)) {
        return KIT_NO;
    }
    if (recorded == &ordinary) {
        kit_addresses_add(&ordinary, frame->call);
    } else if (!kit_addresses_hold(&ordinary, frame->call)) {
        kit_addresses_add(recorded, frame->call);
        return KIT_YES;
    }
    return KIT_GO_ON;
}

void callers_record(caller_kind kind) {
    static kit_addresses *const sets[] = {[CALLER_ORDINARY] = &ordinary,
                                          [CALLER_FRAGILE] = &fragile,
                                          [CALLER_RESTORING] = &restoring};
    if (kind == CALLER_SWALLOWING) {
        python_line_record_swallowing();
    } else {
        kit_walk_stack(record_frame, sets[kind]);
    }
}

/* A program that embeds the interpreter counts as a host, and so does libc, which starts threads.
 */
static bool is_host(kit_library library) {
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) {
        if (strstr(library.path, hosts[i])) {
            return true;
        }
    }
    return !*library.path || kit_library_is_named(library, "libc.so") ||
           kit_library_is_named(library, "libpthread.so");
}

/* Only files directly in lib-dynload: conda's path to libffi leads through that folder and out. */
static bool is_standard(kit_library library) {
    static const char folder[] = "/lib-dynload/";
    const char *found = strstr(library.path, folder);
    return found && !strchr(found + sizeof folder - 1, '/');
}

/* The frames through which a request calls the program's function. */
static bool is_request(kit_library library) {
    return kit_library_is_named(library, "_request_core.") ||
           kit_library_is_named(library, "libinferpool.so");
}

typedef struct inspection {
    bool in_python; /* whether the latest frame was the interpreter's or its standard library's */
    bool breaks_array;
} inspection;

static kit_verdict inspect_frame(const kit_frame *frame, void *state) {
    inspection *seen = state;
    if (!frame->library.path) {
        return KIT_NO;
    }
    if (is_request(frame->library)) {
        return KIT_GO_ON;
    }
    bool calls_python = seen->in_python;
    seen->in_python = kit_library_holds(interpreter, frame->call) || is_standard(frame->library);
    if (seen->in_python) {
        seen->breaks_array &= !kit_library_is_named(frame->library, "_pickle.");
        return KIT_GO_ON;
    }
    if (is_numpy(frame->library)) {
        seen->breaks_array |= kit_addresses_hold(&restoring, frame->call);
        return kit_addresses_hold(&fragile, frame->call) ? KIT_NO : KIT_GO_ON;
    }
    return calls_python && is_host(frame->library) ? KIT_YES : KIT_NO;
}

bool callers_survive(void) {
    inspection seen = {false, false};
    kit_verdict verdict = kit_walk_stack(inspect_frame, &seen);
    /* The stack ends early in an interpreter that has no unwind tables. */
    bool is_known = verdict == KIT_YES || (verdict == KIT_GO_ON && seen.in_python);
    return is_known && !seen.breaks_array && !python_line_swallows();
}
