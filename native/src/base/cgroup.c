#include "base/cgroup.h"

#include "base/bits.h"
#include "base/os.h"
#include "inferpool_private.h"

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

static bool read_level(const Cgroup *group, size_t level, const char *name, char *text,
                       size_t size) {
    char path[CGROUP_PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%.*s/%s", (int)level, group->path, name);
    return os_read_file(path, text, size);
}

static uint64_t read_bytes(const Cgroup *group, size_t level, const char *name, uint64_t absent) {
    char text[32], *end;
    if (!read_level(group, level, name, text, sizeof text))
        return absent;
    uint64_t bytes = strtoull(text, &end, 10);
    return end == text || bytes >= V1_UNLIMITED ? absent : bytes;
}

/* `lines` starts with a newline, so that every key follows one. */
static uint64_t value_of(const char *lines, const char *key) {
    const char *found = strstr(lines, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static uint64_t limit_at(const Cgroup *group, size_t level) {
    const char *name = group->v2 ? "memory.max" : "memory.limit_in_bytes";
    return read_bytes(group, level, name, INFERPOOL_NO_LIMIT);
}

static uint64_t working_set_at(const Cgroup *group, size_t level) {
    char stat[4096] = "\n";
    read_level(group, level, "memory.stat", stat + 1, sizeof stat - 1);
    const char *name = group->v2 ? "memory.current" : "memory.usage_in_bytes";
    const char *droppable = group->v2 ? "\ninactive_file " : "\ntotal_inactive_file ";
    return excess_over(read_bytes(group, level, name, 0), value_of(stat, droppable));
}

uint64_t cgroup_limit(const Cgroup *group) {
    uint64_t lowest = INFERPOOL_NO_LIMIT;
    for (size_t level = strlen(group->path); level; level = parent_level(group, level))
        lowest = smaller(lowest, limit_at(group, level));
    return lowest;
}

static CgroupRoom machine_room(void) {
    char path[CGROUP_PATH_MAX], info[1024] = "\n";
    (void)snprintf(path, sizeof path, "%s/proc/meminfo", root);
    os_read_file(path, info + 1, sizeof info - 1);
    uint64_t total = value_of(info, "\nMemTotal:") << 10;
    uint64_t available = value_of(info, "\nMemAvailable:") << 10;
    return total ? (CgroupRoom){total, excess_over(total, available)}
                 : (CgroupRoom){INFERPOOL_NO_LIMIT, 0};
}

CgroupRoom cgroup_tightest(const Cgroup *group) {
    CgroupRoom tightest = machine_room();
    for (size_t level = strlen(group->path); level; level = parent_level(group, level)) {
        uint64_t limit = limit_at(group, level);
        if (limit == INFERPOOL_NO_LIMIT)
            continue;
        CgroupRoom room = {limit, working_set_at(group, level)};
        if (excess_over(room.limit, room.working_set) <
            excess_over(tightest.limit, tightest.working_set))
            tightest = room;
    }
    return tightest;
}
