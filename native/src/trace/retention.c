#include "trace/retention.h"

#include "base/cancellation.h"
#include "base/os.h"
#include "trace/format.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Counted apart, so that workers which are recycled in good order push out no kill. */
#define KILLED_KEPT 16
#define EXITED_KEPT 4

typedef struct Recording {
    uint64_t written_ns;
    char name[NAME_MAX + 1]; /* "" in a free place */
} Recording;

/* Static, since a malloc on a small stack may be what begins a recording. */
static struct {
    Recording killed[KILLED_KEPT], exited[EXITED_KEPT], found;
    char folder[PATH_MAX];
} scan;

/* Whether it is BASE.PID or BASE.PID-N. */
static bool is_sibling_name(const char *name, const char *base) {
    size_t length = strlen(base);
    if (strncmp(name, base, length) != 0 || name[length] != '.')
        return false;
    const char *number = name + length + 1;
    return *number && !number[strspn(number, "0123456789-")];
}

/* A running process holds a lock on its file. Where locks do not work, none counts as ended. */
static bool read_if_ended(int folder, const char *name, FileHeader *header, uint64_t *written_ns) {
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status = {0};
    bool has_ended = fstat(file, &status) == 0 && status.st_uid == geteuid() &&
                     pread(file, header, sizeof *header, 0) == sizeof *header &&
                     memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) == 0 &&
                     header->ring_segments && flock(file, LOCK_SH | LOCK_NB) == 0;
    close(file);
    *written_ns = (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec;
    return has_ended;
}

/* Adds `found` to those that are kept, and removes the oldest if there is no place for it. */
static void keep_latest(int folder, Recording *kept, size_t count, const Recording *found) {
    Recording *oldest = kept;
    for (Recording *each = kept; each < kept + count; each++)
        oldest = each->written_ns < oldest->written_ns ? each : oldest;
    bool is_newer = found->written_ns > oldest->written_ns;
    const char *dropped = is_newer ? oldest->name : found->name;
    if (*dropped)
        unlinkat(folder, dropped, 0);
    if (is_newer)
        *oldest = *found;
}

void retention_prune(const char *path) {
    DEFER_CANCELLATION();
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    memset(&scan, 0, sizeof scan);
    (void)snprintf(scan.folder, sizeof scan.folder, "%.*s", (int)(base - path), path);
    int folder = open(scan.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    DIR *listing = fdopendir(folder);
    if (!listing) {
        close(folder);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        FileHeader header;
        if (!is_sibling_name(entry->d_name, base) ||
            !read_if_ended(folder, entry->d_name, &header, &scan.found.written_ns))
            continue;
        (void)snprintf(scan.found.name, sizeof scan.found.name, "%s", entry->d_name);
        if (header.ending == ENDING_NONE)
            keep_latest(folder, scan.killed, KILLED_KEPT, &scan.found);
        else
            keep_latest(folder, scan.exited, EXITED_KEPT, &scan.found);
    }
    closedir(listing);
}
