#include "budget/cgroup.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/machine.h"
#include "base/os.h"
#include "base/process.h"
#include "inferpool_private.h"
#include "ledger/spilled.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* v1 writes "no limit" as a number near 2^63. */
#define V1_UNLIMITED (UINT64_C(1) << 62)
/* Lambda's own virtual machine has a little more memory than the function. */
#define LAMBDA_MACHINE_EXTRA (UINT64_C(512) << 20)
#define TEXT_BYTES 4096

static char root[CGROUP_PATH_MAX / 2];

void inferpool_private_set_cgroup_root(const char *folder) {
    (void)snprintf(root, sizeof root, "%s", folder);
}

static Lines *open_proc(const char *process, const char *name) {
    char path[CGROUP_PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/proc/%s/%s", root, process, name);
    return os_open_lines(path);
}

static bool lists_memory(char *commas) {
    for (char *item; (item = strsep(&commas, ","));)
        if (strcmp(item, "memory") == 0)
            return true;
    return false;
}

/* Lines are "id:controllers:path". Where both versions are mounted, memory is v1's if listed. */
static bool read_membership(const char *process, char *member, bool *v2) {
    Lines *file = open_proc(process, "cgroup");
    if (!file)
        return false;
    bool found = false;
    for (char *rest; (rest = os_next_line(file));) {
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        bool unified = !*controllers;
        if (unified ? found : !lists_memory(controllers))
            continue;
        (void)snprintf(member, CGROUP_PATH_MAX, "%s", rest);
        *v2 = unified;
        found = true;
    }
    os_close_lines(file);
    return found;
}

/* mountinfo writes a space as \040. */
static char *unescape(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return text;
}

/* "id parent device ROOT POINT options... - TYPE source OPTIONS" */
static bool parse_mount(char *line, bool v2, char **mounted_root, char **point) {
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (strcmp(type, v2 ? "cgroup2" : "cgroup") != 0 || (!v2 && !lists_memory(tail)))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    *mounted_root = strsep(&line, " ");
    *point = strsep(&line, " ");
    return *mounted_root && *point;
}

/* Returns the process's cgroup path relative to the mount, or NULL if the mount does not show
 * it. */
static const char *below(const char *member, const char *mounted_root) {
    size_t length = strcmp(mounted_root, "/") == 0 ? 0 : strlen(mounted_root);
    const char *rest = member + length;
    if (strncmp(member, mounted_root, length) != 0 || (*rest && *rest != '/') ||
        strstr(rest, "/.."))
        return NULL;
    return strcmp(rest, "/") == 0 ? "" : rest;
}

/* Hashes /proc/self/cgroup, which changes when the process is moved. 0 if it cannot be read. */
static uint64_t hash_listing(void) {
    DEFER_CANCELLATION();
    Lines *listing = open_proc("self", "cgroup");
    if (!listing)
        return 0;
    uint64_t hash = 1;
    for (const char *next; (next = os_next_line(listing));)
        while (*next)
            hash = hash * 1000003 + (unsigned char)*next++;
    os_close_lines(listing);
    return hash;
}

static void locate(const char *process, Cgroup *group) {
    DEFER_CANCELLATION();
    *group = (Cgroup){0};
    uint64_t listing = hash_listing();
    char member[CGROUP_PATH_MAX], *mounted_root, *point;
    Lines *mounts =
        read_membership(process, member, &group->v2) ? open_proc("self", "mountinfo") : NULL;
    if (!mounts)
        return;
    group->listing = listing;
    for (const char *rest = NULL; !rest;) {
        char *line = os_next_line(mounts);
        if (!line)
            break;
        if (!parse_mount(line, group->v2, &mounted_root, &point))
            continue;
        /* A container may see only its own group, under a name that does not match. */
        rest = below(member, unescape(mounted_root));
        int length = snprintf(group->path, sizeof group->path, "%s%s%s", root, unescape(point),
                              rest ? rest : "");
        group->mount_length = strlen(root) + strlen(point);
        if ((size_t)length >= sizeof group->path)
            group->path[0] = '\0';
    }
    os_close_lines(mounts);
}

void cgroup_locate(Cgroup *group) {
    locate("self", group);
}

void cgroup_locate_for(int pid, Cgroup *group) {
    char process[16];
    (void)snprintf(process, sizeof process, "%d", pid);
    locate(process, group);
}

bool cgroup_follow(Cgroup *group) {
    uint64_t listing = hash_listing();
    if (!listing || listing == group->listing)
        return false;
    Cgroup moved;
    errno = 0;
    cgroup_locate(&moved);
    if (errno == EMFILE || errno == ENFILE)
        return false;
    *group = moved;
    group->listing = listing;
    return true;
}

/* A level is the cgroup or an ancestor, given as the length of its path. Returns 0 after the
 * outermost. */
static size_t parent_level(const Cgroup *group, size_t level) {
    while (level > group->mount_length)
        if (group->path[--level] == '/')
            return level;
    return 0;
}

/* One look at the group's files. */
typedef struct Reading {
    const Cgroup *group;
    size_t level;
    bool failed; /* a file that exists could not be read */
    char *text;  /* the latest file, after a newline, so that each key follows one */
} Reading;

/* The caller frees the text. It is not on the stack, which may be a small one, inside malloc. */
static Reading begin_reading(const Cgroup *group) {
    return (Reading){group, strlen(group->path), false, malloc(TEXT_BYTES)};
}

static const char *read_path(Reading *reading, const char *path) {
    if (!reading->text) {
        reading->failed = true;
        return NULL;
    }
    reading->text[0] = '\n';
    if (!os_read_file(path, reading->text + 1, TEXT_BYTES - 1)) {
        reading->failed |= errno != ENOENT && errno != EACCES;
        reading->text[1] = '\0';
    }
    return reading->text;
}

static const char *read_level(Reading *reading, const char *name) {
    char path[CGROUP_PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%.*s/%s", (int)reading->level, reading->group->path, name);
    return read_path(reading, path);
}

static uint64_t value_of(const char *lines, const char *key) {
    const char *found = lines ? strstr(lines, key) : NULL;
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

/* "max", a missing file and a missing key all read as 0. */
static uint64_t as_limit(uint64_t bytes) {
    return bytes == 0 || bytes >= V1_UNLIMITED ? INFERPOOL_NO_LIMIT : bytes;
}

static uint64_t read_limit(Reading *reading) {
    if (reading->group->v2) {
        /* Past memory.high a process is not killed, but slowed almost to a halt. */
        uint64_t high = as_limit(value_of(read_level(reading, "memory.high"), "\n"));
        return smaller(high, as_limit(value_of(read_level(reading, "memory.max"), "\n")));
    }
    uint64_t own = as_limit(value_of(read_level(reading, "memory.limit_in_bytes"), "\n"));
    if (reading->level > reading->group->mount_length)
        return own;
    /* v1 also tells of a limit on an ancestor that the mount does not show. */
    const char *stat = read_level(reading, "memory.stat");
    return smaller(own, as_limit(value_of(stat, "\nhierarchical_memory_limit ")));
}

static uint64_t either(const Reading *reading, const char *v2_key, const char *v1_key) {
    return value_of(reading->text, reading->group->v2 ? v2_key : v1_key);
}

static _Atomic uint64_t stored_weights;

void inferpool_private_count_stored_weights(int64_t bytes) {
    stored_weights += (uint64_t)bytes;
}

/* Spilled pages must not count as used, or one spill would cause the next. The kernel does not say
 * how many are in memory, so the other mapped files are taken to be as large as before. */
static uint64_t mapped_less_spilled(uint64_t mapped, uint64_t spilled) {
    static _Atomic uint64_t before;
    if (!spilled)
        before = mapped;
    return larger(excess_over(mapped, spilled), smaller(mapped, larger(before, stored_weights)));
}

/* The kernel drops file cache before it kills, even cache in recent use. Of that, what is mapped
 * would only be read again at once, and what is dirty cannot go yet. */
static uint64_t droppable_files(const Reading *stat, uint64_t limit) {
    uint64_t inactive = either(stat, "\ninactive_file ", "\ntotal_inactive_file ");
    uint64_t active = either(stat, "\nactive_file ", "\ntotal_active_file ");
    uint64_t dirty = either(stat, "\nfile_dirty ", "\ntotal_dirty ") +
                     either(stat, "\nfile_writeback ", "\ntotal_writeback ");
    /* Shared memory counts as mapped, but is on neither the active nor the inactive file list. */
    uint64_t mapped = excess_over(either(stat, "\nfile_mapped ", "\ntotal_mapped_file "),
                                  either(stat, "\nshmem ", "\ntotal_shmem "));
    uint64_t spilled = spilled_in_group();
    mapped = mapped_less_spilled(mapped, spilled);
    dirty = excess_over(dirty, spilled);
    /* Mapped weights stay inactive until memory is short, and so does a mapped data set that is
     * read once. The latter may fill the container, so only half the limit counts as used, beyond
     * the stored weights. */
    uint64_t most_inactive = limit / 2 + stored_weights;
    uint64_t held = larger(smaller(mapped + dirty, active), smaller(mapped, most_inactive));
    return excess_over(inactive + active, held);
}

typedef struct Meminfo {
    uint64_t total, available, unfiled;
    uint64_t droppable_kernel, fixed_kernel;
} Meminfo;

static Meminfo read_meminfo(Reading *reading) {
    char path[CGROUP_PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/proc/meminfo", root);
    const char *info = read_path(reading, path);
    uint64_t fixed = value_of(info, "\nSUnreclaim:") + value_of(info, "\nKernelStack:") +
                     value_of(info, "\nPageTables:") + value_of(info, "\nVmallocUsed:") +
                     value_of(info, "\nPercpu:");
    return (Meminfo){.total = value_of(info, "\nMemTotal:") << 10,
                     .available = value_of(info, "\nMemAvailable:") << 10,
                     .unfiled = (value_of(info, "\nAnonPages:") + value_of(info, "\nShmem:")) << 10,
                     .droppable_kernel = value_of(info, "\nSReclaimable:") << 10,
                     .fixed_kernel = fixed << 10};
}

static uint64_t read_working_set(Reading *reading, CgroupRoom *room, const Meminfo *info) {
    bool v2 = reading->group->v2;
    uint64_t usage =
        value_of(read_level(reading, v2 ? "memory.current" : "memory.usage_in_bytes"), "\n");
    read_level(reading, "memory.stat");
    uint64_t files = droppable_files(reading, room->limit);
    room->files_in_use = excess_over(either(reading, "\ninactive_file ", "\ntotal_inactive_file ") +
                                         either(reading, "\nactive_file ", "\ntotal_active_file "),
                                     files);
    if (v2)
        return excess_over(usage, files + value_of(reading->text, "\nslab_reclaimable "));
    /* v1 reports only the total of kernel memory. Whatever exceeds the whole machine's
     * unreclaimable part must be reclaimable. */
    uint64_t kernel = value_of(read_level(reading, "memory.kmem.usage_in_bytes"), "\n");
    return excess_over(
        usage, files + smaller(excess_over(kernel, info->fixed_kernel), info->droppable_kernel));
}

static uint64_t lambda_limit(void) {
    const char *text = getenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE");
    char *end = NULL;
    uint64_t mebibytes = text ? strtoull(text, &end, 10) : 0;
    return mebibytes && !*end && mebibytes <= UINT32_MAX ? mebibytes << 20 : INFERPOOL_NO_LIMIT;
}

static uint64_t read_lowest_limit(const Cgroup *group, bool *failed) {
    uint64_t lowest = lambda_limit();
    Reading reading = begin_reading(group);
    for (; reading.level; reading.level = parent_level(group, reading.level))
        lowest = smaller(lowest, read_limit(&reading));
    free(reading.text);
    *failed = reading.failed;
    return lowest;
}

uint64_t cgroup_limit(const Cgroup *group) {
    bool failed;
    return read_lowest_limit(group, &failed);
}

uint64_t cgroup_size(const Cgroup *group) {
    bool failed;
    uint64_t limit = read_lowest_limit(group, &failed);
    return failed ? 0 : smaller(limit, machine.physical);
}

uint64_t cgroup_identity(const Cgroup *group, bool by_limit) {
    size_t own = strlen(group->path);
    Reading reading = begin_reading(group);
    while (by_limit && reading.level && read_limit(&reading) == INFERPOOL_NO_LIMIT)
        reading.level = parent_level(group, reading.level);
    free(reading.text);
    char folder[CGROUP_PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(reading.level ? reading.level : own),
                   group->path);
    /* Use the folder's inode, not its path: in a cgroup namespace every container calls its own
     * "/". */
    struct stat status;
    return stat(folder, &status) == 0 ? status.st_ino : 0;
}

uint64_t cgroup_available_memory(void) {
    Cgroup group;
    cgroup_locate(&group);
    machine_probe();
    return smaller(cgroup_limit(&group), machine.physical);
}

static CgroupRoom tighter(CgroupRoom one, CgroupRoom other) {
    return excess_over(other.limit, other.working_set) < excess_over(one.limit, one.working_set)
               ? other
               : one;
}

static CgroupRoom machine_room(const Meminfo *info) {
    CgroupRoom whole = {.limit = as_limit(info->total),
                        .working_set = excess_over(info->total, info->available)};
    uint64_t limit = lambda_limit();
    if (limit == INFERPOOL_NO_LIMIT)
        return whole;
    /* A Lambda emulator sets the variable too, on a large machine whose other processes must not
     * count. */
    bool is_ours = info->total && info->total <= limit + LAMBDA_MACHINE_EXTRA;
    uint64_t used = is_ours ? info->unfiled : process_memory().anonymous;
    return tighter(whole, (CgroupRoom){.limit = limit, .working_set = used});
}

CgroupRoom cgroup_tightest(const Cgroup *group) {
    Reading reading = begin_reading(group);
    Meminfo info = read_meminfo(&reading);
    CgroupRoom tightest = machine_room(&info);
    for (; reading.level; reading.level = parent_level(group, reading.level)) {
        CgroupRoom room = {.limit = read_limit(&reading)};
        if (room.limit == INFERPOOL_NO_LIMIT)
            continue;
        room.working_set = read_working_set(&reading, &room, &info);
        tightest = tighter(tightest, room);
    }
    tightest.unreadable = reading.failed;
    free(reading.text);
    return tightest;
}
