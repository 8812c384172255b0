#include "ledger/ledger_file.h"

#include "base/error.h"
#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT_OF(number) #number
#define AS_TEXT(number) TEXT_OF(number)
#define MOST_ATTEMPTS 8
#define NAME_PREFIX "inferpool-%u-"

/* All members must choose the same folder, so no variable such as TMPDIR is read. AWS Lambda has no
 * /dev/shm. */
static const char *folder(void) {
    return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
}

static int open_path(const LedgerFile *file) {
    return os_move_descriptor_aside(
        open(file->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

static bool is_same(const LedgerFile *file, const struct stat *status) {
    return status->st_dev == file->device && status->st_ino == file->inode;
}

static bool refers_to(const LedgerFile *file, int descriptor, struct stat *status) {
    return descriptor >= 0 && fstat(descriptor, status) == 0 && is_same(file, status);
}

static struct flock lock_on(size_t first, size_t count) {
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)first, .l_len = (off_t)count};
}

static bool is_locked(const LedgerFile *file, size_t first, size_t count) {
    struct flock lock = lock_on(first, count);
    return fcntl(file->descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool ledger_file_slot_is_held(const LedgerFile *file, size_t slot) {
    return is_locked(file, slot, 1);
}

/* Written and not merely mapped, so that a full file system is an error and not a signal. */
static bool write_at(int descriptor, const void *bytes, size_t size, size_t offset) {
    errno = ENOSPC;
    return pwrite(descriptor, bytes, size, (off_t)offset) == (ssize_t)size;
}

/* The file gets its name only once it is complete. */
static const char *create(const LedgerFile *file) {
    char draft[sizeof file->path + 8];
    (void)snprintf(draft, sizeof draft, "%s~XXXXXX", file->path);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return strerror(errno);
    const uint64_t opening[] = {LEDGER_MAGIC, LEDGER_VERSION};
    bool made = fchmod(descriptor, S_IRUSR | S_IWUSR) == 0 &&
                write_at(descriptor, opening, sizeof opening, 0) &&
                ftruncate(descriptor, sizeof(Ledger)) == 0 &&
                (link(draft, file->path) == 0 || errno == EEXIST);
    const char *problem = made ? NULL : strerror(errno);
    unlink(draft);
    close(descriptor);
    return problem;
}

static const char *distrust(const struct stat *status) {
    if (!S_ISREG(status->st_mode))
        return "it is a link, or no regular file";
    if (status->st_uid != geteuid())
        return "it belongs to another user";
    return status->st_mode & (S_IRWXG | S_IRWXO) ? "it is open to other users" : NULL;
}

static const char *explain_failed_open(const LedgerFile *file) {
    const char *reason = strerror(errno);
    struct stat status;
    return lstat(file->path, &status) == 0 && distrust(&status) ? distrust(&status) : reason;
}

/* Returns why the file cannot be used, or NULL. With NULL and `*sound` false, it was damaged and
 * has been removed. */
static const char *inspect(LedgerFile *file, bool *sound) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return strerror(errno);
    if (distrust(&status))
        return distrust(&status);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    LedgerHeader header = {0};
    bool ours = pread(file->descriptor, &header, sizeof header, 0) == sizeof header &&
                header.magic == LEDGER_MAGIC;
    bool other_version = ours && header.version != LEDGER_VERSION;
    if (other_version && is_locked(file, 0, 0))
        return "another version of inferpool is using it";
    *sound = ours && !other_version && status.st_size == sizeof(Ledger) &&
             header.slots_used <= LEDGER_SLOTS;
    if (!*sound) {
        print_line("the ledger %s %s, and is replaced", file->path,
                   other_version ? "is from another version" : "is damaged");
        ledger_file_remove(file);
    }
    return NULL;
}

const char *ledger_file_open(LedgerFile *file, const char *name) {
    *file = (LedgerFile){.descriptor = -1};
    (void)snprintf(file->path, sizeof file->path, "%s/" NAME_PREFIX "%s", folder(), geteuid(),
                   name);
    const char *problem = NULL;
    for (int attempt = 0; attempt < MOST_ATTEMPTS && !problem; attempt++) {
        file->descriptor = open_path(file);
        if (file->descriptor < 0) {
            problem = errno == ENOENT ? create(file) : explain_failed_open(file);
            continue;
        }
        bool sound = false;
        problem = inspect(file, &sound);
        if (sound)
            return NULL;
        close(file->descriptor);
        file->descriptor = -1;
    }
    return problem ? problem : "it keeps being removed or damaged";
}

/* A slot's lock lasts as long as anything refers to the open file, so a mapping holds it. Unlike a
 * descriptor, that can be kept from forked children, and survives a program that closes all
 * descriptors. */
static const char *anchor(LedgerFile *file, int holder) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, holder, 0);
    if (mapping == MAP_FAILED)
        return strerror(errno);
    file->anchor = mapping;
    file->anchor_is_forked = madvise(mapping, 1, MADV_DONTFORK) != 0;
    return NULL;
}

static const char *lock_free_slot(int holder, size_t *slot) {
    for (*slot = 0; *slot < LEDGER_SLOTS; ++*slot) {
        struct flock lock = lock_on(*slot, 1);
        if (fcntl(holder, F_OFD_SETLK, &lock) == 0)
            return NULL;
        if (errno != EAGAIN && errno != EACCES)
            return strerror(errno);
    }
    return "all of its " AS_TEXT(LEDGER_SLOTS) " slots are taken";
}

const char *ledger_file_take_slot(LedgerFile *file, size_t *slot) {
    static LedgerSlot blank;
    struct stat status;
    int holder = open_path(file);
    if (holder < 0)
        return strerror(errno);
    const char *problem =
        refers_to(file, holder, &status) ? lock_free_slot(holder, slot) : "it was replaced";
    if (!problem &&
        !write_at(holder, &blank, sizeof blank, offsetof(Ledger, slots) + *slot * sizeof blank))
        problem = strerror(errno);
    problem = problem ? problem : anchor(file, holder);
    close(holder);
    return problem;
}

LedgerHealth ledger_file_health(LedgerFile *file) {
    struct stat status;
    if (!refers_to(file, file->descriptor, &status)) {
        file->descriptor = -1;
        if (lstat(file->path, &status) != 0 || !is_same(file, &status))
            return LEDGER_REMOVED;
        file->descriptor = open_path(file);
    }
    if (status.st_size != sizeof(Ledger))
        return LEDGER_CUT;
    return status.st_nlink ? LEDGER_WHOLE : LEDGER_REMOVED;
}

void ledger_file_remove(const LedgerFile *file) {
    struct stat status;
    if (lstat(file->path, &status) == 0 && is_same(file, &status))
        unlink(file->path);
}

static void close_descriptor(LedgerFile *file) {
    struct stat status;
    if (refers_to(file, file->descriptor, &status))
        close(file->descriptor);
    file->descriptor = -1;
    file->anchor = NULL;
}

void ledger_file_close(LedgerFile *file) {
    if (file->anchor)
        munmap(file->anchor, 1);
    /* A process that joins at this moment finds the file removed at its next check, and joins
     * again. */
    if (ledger_file_health(file) == LEDGER_WHOLE && !is_locked(file, 0, 0))
        ledger_file_remove(file);
    close_descriptor(file);
}

/* A file with no slot used yet is one that its maker is about to join. */
static bool is_abandoned(LedgerFile *file) {
    struct stat status;
    LedgerHeader header = {0};
    if (fstat(file->descriptor, &status) != 0 || distrust(&status))
        return false;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return pread(file->descriptor, &header, sizeof header, 0) == sizeof header &&
           header.magic == LEDGER_MAGIC && header.slots_used > 0 &&
           header.slots_used <= LEDGER_SLOTS && !is_locked(file, 0, 0);
}

void ledger_file_remove_abandoned(void) {
    char prefix[32];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, NAME_PREFIX, geteuid());
    const char *place = folder();
    DIR *listing = opendir(place);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        LedgerFile file = {0};
        if (strncmp(entry->d_name, prefix, length) != 0 ||
            (size_t)snprintf(file.path, sizeof file.path, "%s/%s", place, entry->d_name) >=
                sizeof file.path)
            continue;
        file.descriptor = open_path(&file);
        if (file.descriptor < 0)
            continue;
        if (is_abandoned(&file))
            ledger_file_remove(&file);
        close(file.descriptor);
    }
    closedir(listing);
}

void ledger_file_disown(LedgerFile *file) {
    if (file->anchor_is_forked)
        munmap(file->anchor, 1);
    close_descriptor(file);
}
