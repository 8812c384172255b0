#include "spill/file.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/os.h"
#include "ledger/spilled.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1

static void close_file(const int *descriptor) {
    KEEP_ERRNO();
    if (*descriptor >= 0)
        close(*descriptor);
}

#define CLOSED_AT_END __attribute__((cleanup(close_file)))

static int open_nameless(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor >= 0 || errno != EOPNOTSUPP)
        return descriptor;
    /* NFS, and a container's overlay before Linux 6.10. The file is empty while it has a name. */
    char path[PATH_MAX / 4];
    (void)snprintf(path, sizeof path, "%s/" SPILLED_FILE_PREFIX "XXXXXX", folder);
    descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0 && unlink(path) != 0) {
        close_file(&descriptor);
        return -1;
    }
    return descriptor;
}

/* Without this, a write to the mapping would raise SIGBUS once the disk is full. */
static bool reserve_space(int descriptor, size_t offset, size_t length) {
    struct rlimit most;
    /* Past `ulimit -f` the call would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && offset + length > most.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    while (fallocate(descriptor, 0, (off_t)offset, (off_t)length) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static const char *folder_problem(const char *folder) {
    CLOSED_AT_END int descriptor = open_nameless(folder);
    struct statfs system;
    /* A disk that is full now may not be later, so that is left to the first spill. */
    if (descriptor < 0 || fstatfs(descriptor, &system) != 0)
        return errno == ENOSPC || errno == EDQUOT ? NULL : strerror(errno);
    uint32_t type = (uint32_t)system.f_type;
    if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC)
        return "its files are kept in memory";
    /* These two take new space for each rewrite, however much was reserved. */
    if (type == BTRFS_SUPER_MAGIC || type == ZFS_MAGIC ||
        (!reserve_space(descriptor, 0, machine.page) && errno == EOPNOTSUPP))
        return "its file system cannot reserve space";
    return NULL;
}

inferpool_status spill_file_check_folder(const char *folder) {
    DEFER_CANCELLATION();
    const char *problem = folder_problem(folder);
    if (!problem)
        return INFERPOOL_OK;
    return fail(INFERPOOL_ERROR_CONFIG,
                "INFERPOOL_SPILL='%.200s' cannot be used: %s. Give a writable folder on a disk, "
                "such as ext4 or XFS",
                folder, problem);
}

static bool write_all(int descriptor, const char *bytes, size_t length, size_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t written = pwrite(descriptor, bytes + done, length - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool spill_file_map(const char *folder, size_t length, size_t alignment, const void *contents,
                    SpillFile *file) {
    DEFER_CANCELLATION();
    CLOSED_AT_END int descriptor = open_nameless(folder);
    size_t slack = excess_over(alignment, machine.page);
    uintptr_t mapped = descriptor < 0 ? 0 : os_map_shared_file(descriptor, length + slack);
    if (!mapped)
        return false;
    uintptr_t start = round_up(mapped, larger(alignment, machine.page));
    size_t offset = start - mapped;
    os_unmap(mapped, offset);
    os_unmap(start + length, slack - offset);
    bool is_filled = reserve_space(descriptor, offset, length) &&
                     (!contents || write_all(descriptor, contents, length, offset));
    uintptr_t view = is_filled ? os_reserve_private_file(descriptor, offset, length) : 0;
    if (!view) {
        KEEP_ERRNO();
        os_unmap(start, length);
        return false;
    }
    os_advise_used_once(start, length);
    *file = (SpillFile){start, length, view};
    return true;
}

void spill_file_unmap(SpillFile file) {
    os_unmap(file.start, file.length);
    os_unmap(file.private_view, file.private_view ? file.length : 0);
}

bool spill_file_replace(SpillFile *file, SpillFile copy) {
    if (!os_replace_mapping(file->start, copy.start, file->length))
        return false;
    os_unmap(file->private_view, file->length);
    file->private_view = copy.private_view;
    return true;
}

bool spill_file_make_private(SpillFile *file) {
    if (!os_make_writable(file->private_view, file->length) ||
        !os_replace_mapping(file->start, file->private_view, file->length))
        return false;
    file->private_view = 0;
    return true;
}
