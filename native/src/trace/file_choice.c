#include "trace/file_choice.h"

#include "base/cancellation.h"
#include "base/error.h"
#include "base/os.h"
#include "trace/format.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FLAGS (O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

typedef enum Contents { EMPTY, LIVE_RECORDING, OLD_RECORDING, SOMETHING_ELSE } Contents;

static int open_aside(const char *path, int flags) {
    return os_move_descriptor_aside(open(path, OPEN_FLAGS | flags, 0666));
}

static inferpool_status cannot_open(const char *path) {
    return fail(INFERPOOL_ERROR_CONFIG, "cannot record to %.300s: %s", path, strerror(errno));
}

/* Returns false if another process has the file locked. Where the file system has no locks, it
 * returns true. */
static bool lock(int descriptor) {
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

static Contents contents_of(int descriptor) {
    struct stat file;
    bool locked = lock(descriptor);
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode))
        return SOMETHING_ELSE;
    if (file.st_size == 0)
        return locked ? EMPTY : LIVE_RECORDING;
    char magic[sizeof FORMAT_MAGIC - 1];
    if (pread(descriptor, magic, sizeof magic, 0) != sizeof magic ||
        memcmp(magic, FORMAT_MAGIC, sizeof magic) != 0)
        return SOMETHING_ELSE;
    return locked ? OLD_RECORDING : LIVE_RECORDING;
}

/* Opens `path`.PID, or `path`.PID-2 and so on: a process keeps its ID through exec, and a restarted
 * container reuses it. */
static inferpool_status open_sibling(const char *path, bool announce, int *descriptor) {
    char name[PATH_MAX + 32];
    (void)snprintf(name, sizeof name, "%s.%d", path, (int)getpid());
    for (unsigned repeat = 2; (*descriptor = open_aside(name, O_EXCL)) < 0; repeat++) {
        if (errno != EEXIST)
            return cannot_open(name);
        (void)snprintf(name, sizeof name, "%s.%d-%u", path, (int)getpid(), repeat);
    }
    lock(*descriptor);
    if (announce)
        print_line("%s holds an earlier recording, so this one goes to %s", path, name);
    return INFERPOOL_OK;
}

inferpool_status open_sibling_recording(const char *path, int *descriptor) {
    DEFER_CANCELLATION();
    return open_sibling(path, false, descriptor);
}

inferpool_status open_recording(const char *path, int *descriptor, bool *is_sibling) {
    DEFER_CANCELLATION();
    *descriptor = open_aside(path, 0);
    if (*descriptor < 0)
        return cannot_open(path);
    Contents contents = contents_of(*descriptor);
    *is_sibling = contents != EMPTY;
    if (contents == EMPTY)
        return INFERPOOL_OK;
    close(*descriptor);
    if (contents == SOMETHING_ELSE)
        return fail(INFERPOOL_ERROR_CONFIG,
                    "%.300s exists and is not a profile; choose another name or remove it", path);
    return open_sibling(path, contents == OLD_RECORDING, descriptor);
}
