/* The memory limits of the cgroups, v1 or v2, that this process is in. */
#ifndef BUDGET_CGROUP_H
#define BUDGET_CGROUP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CGROUP_PATH_MAX 1024

typedef struct Cgroup {
    char path[CGROUP_PATH_MAX]; /* the group's folder, or "" */
    size_t mount_length;        /* ancestors are visible up to this prefix */
    bool v2;
} Cgroup;

void cgroup_locate(Cgroup *group);
/* The lowest limit of the group and its ancestors, or INFERPOOL_NO_LIMIT. */
uint64_t cgroup_limit(const Cgroup *group);
/* What this process can have at most: that limit, or the machine's memory. */
uint64_t cgroup_available_memory(void);

typedef struct CgroupRoom {
    uint64_t limit;
    uint64_t working_set; /* usage, less the file cache that the kernel can drop */
    bool unreadable;      /* for want of a file descriptor, say: the figures mean nothing */
} CgroupRoom;

/* The level with the least room; the machine itself counts as the outermost. */
CgroupRoom cgroup_tightest(const Cgroup *group);

#endif
