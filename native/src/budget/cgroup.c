#include "budget/cgroup.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/machine.h"
#include "base/os.h"
#include "inferpool_private.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* v1 writes "no limit" as a number near 2^63. */
#define V1_UNLIMITED (UINT64_C(1) << 62)

static char root[CGROUP_PATH_MAX / 2];

void inferpool_private_set_cgroup_root(const char *folder) {
    (void)snprintf(root, sizeof root, "%s", folder);
}

static FILE *open_proc(const char *name) {
    char path[CGROUP_PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/proc/self/%s", root, name);
    return fopen(path, "re");
}

static bool lists_memory(char *commas) {
    for (char *item; (item = strsep(&commas, ","));)
        if (strcmp(item, "memory") == 0)
            return true;
    return false;
}

/* Lines are "id:controllers:path". Where both versions are mounted, memory is v1's if listed. */
static bool read_membership(char *member, bool *v2) {
    FILE *file = open_proc("cgroup");
    if (!file)
        return false;
    bool found = false;
    char line[CGROUP_PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        bool unified = !*controllers;
        if (unified ? found : !lists_memory(controllers))
            continue;
        (void)snprintf(member, CGROUP_PATH_MAX, "%s", strsep(&rest, "\n"));
        *v2 = unified;
        found = true;
    }
    (void)fclose(file);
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
    char *options = strsep(&tail, "\n");
    if (strcmp(type, v2 ? "cgroup2" : "cgroup") != 0 || (!v2 && !lists_memory(options)))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    *mounted_root = strsep(&line, " ");
    *point = strsep(&line, " ");
    return *mounted_root && *point;
}

/* The member's path below the mount, or NULL if the mount does not show it. */
static const char *below(const char *member, const char *mounted_root) {
    size_t length = strcmp(mounted_root, "/") == 0 ? 0 : strlen(mounted_root);
    const char *rest = member + length;
    if (strncmp(member, mounted_root, length) != 0 || (*rest && *rest != '/') ||
        strstr(rest, "/.."))
        return NULL;
    return strcmp(rest, "/") == 0 ? "" : rest;
}

void cgroup_locate(Cgroup *group) {
    DEFER_CANCELLATION();
    *group = (Cgroup){0};
    char member[CGROUP_PATH_MAX], line[4 * CGROUP_PATH_MAX], *mounted_root, *point;
    FILE *mounts = read_membership(member, &group->v2) ? open_proc("mountinfo") : NULL;
    if (!mounts)
        return;
    for (const char *rest = NULL; !rest && fgets(line, sizeof line, mounts);) {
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
    (void)fclose(mounts);
}

/* A level is the group or an ancestor, given as a length of the path. 0 follows the last. */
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
    bool failed;     /* a file that exists could not be read */
    char text[4096]; /* the latest file, behind a newline so that every key follows one */
} Reading;

static const char *read_path(Reading *reading, const char *path) {
    reading->text[0] = '\n';
    if (!os_read_file(path, reading->text + 1, sizeof reading->text - 1)) {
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
    const char *found = strstr(lines, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

/* "max", a missing file and a missing key all read as 0. */
static uint64_t as_limit(uint64_t bytes) {
    return bytes == 0 || bytes >= V1_UNLIMITED ? INFERPOOL_NO_LIMIT : bytes;
}

static uint64_t read_limit(Reading *reading) {
    if (reading->group->v2)
        return as_limit(value_of(read_level(reading, "memory.max"), "\n"));
    uint64_t own = as_limit(value_of(read_level(reading, "memory.limit_in_bytes"), "\n"));
    if (reading->level > reading->group->mount_length)
        return own;
    /* v1 also tells of a limit on an ancestor that the mount does not show. */
    const char *stat = read_level(reading, "memory.stat");
    return smaller(own, as_limit(value_of(stat, "\nhierarchical_memory_limit ")));
}

/* The kernel drops file cache before it kills, even cache in recent use. Of that, what is mapped
 * would only be read again at once, and what is dirty cannot go yet. */
static uint64_t droppable_cache(const char *stat, bool v2) {
    uint64_t inactive = value_of(stat, v2 ? "\ninactive_file " : "\ntotal_inactive_file ");
    uint64_t active = value_of(stat, v2 ? "\nactive_file " : "\ntotal_active_file ");
    uint64_t held = value_of(stat, v2 ? "\nfile_mapped " : "\ntotal_mapped_file ") +
                    value_of(stat, v2 ? "\nfile_dirty " : "\ntotal_dirty ") +
                    value_of(stat, v2 ? "\nfile_writeback " : "\ntotal_writeback ");
    return inactive + excess_over(active, held);
}

static uint64_t read_working_set(Reading *reading) {
    bool v2 = reading->group->v2;
    uint64_t usage =
        value_of(read_level(reading, v2 ? "memory.current" : "memory.usage_in_bytes"), "\n");
    return excess_over(usage, droppable_cache(read_level(reading, "memory.stat"), v2));
}

uint64_t cgroup_limit(const Cgroup *group) {
    uint64_t lowest = INFERPOOL_NO_LIMIT;
    Reading reading = {.group = group, .level = strlen(group->path)};
    for (; reading.level; reading.level = parent_level(group, reading.level))
        lowest = smaller(lowest, read_limit(&reading));
    return lowest;
}

uint64_t cgroup_available_memory(void) {
    Cgroup group;
    cgroup_locate(&group);
    machine_probe();
    return smaller(cgroup_limit(&group), machine.physical);
}

static CgroupRoom read_machine_room(Reading *reading) {
    char path[CGROUP_PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/proc/meminfo", root);
    const char *info = read_path(reading, path);
    uint64_t total = value_of(info, "\nMemTotal:") << 10;
    uint64_t available = value_of(info, "\nMemAvailable:") << 10;
    return (CgroupRoom){.limit = as_limit(total), .working_set = excess_over(total, available)};
}

CgroupRoom cgroup_tightest(const Cgroup *group) {
    Reading reading = {.group = group, .level = strlen(group->path)};
    CgroupRoom tightest = read_machine_room(&reading);
    for (; reading.level; reading.level = parent_level(group, reading.level)) {
        CgroupRoom room = {.limit = read_limit(&reading)};
        if (room.limit == INFERPOOL_NO_LIMIT)
            continue;
        room.working_set = read_working_set(&reading);
        if (excess_over(room.limit, room.working_set) <
            excess_over(tightest.limit, tightest.working_set))
            tightest = room;
    }
    tightest.unreadable = reading.failed;
    return tightest;
}
