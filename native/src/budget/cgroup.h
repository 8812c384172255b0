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
    uint64_t listing; /* a hash of /proc/self/cgroup */
} Cgroup;

void cgroup_locate(Cgroup *group);
/* Another process's group, as this one's mounts show it. */
void cgroup_locate_for(int pid, Cgroup *group);
/* Locates the group again if the process has been moved, and returns whether it has. */
bool cgroup_follow(Cgroup *group);
/* A number that is the same for all processes in the cgroup, whatever their namespaces. With
 * `by_limit`, that of the nearest level that has a limit. */
uint64_t cgroup_identity(const Cgroup *group, bool by_limit);
/* The lowest limit of the group and its ancestors, AWS Lambda's, or INFERPOOL_NO_LIMIT. */
uint64_t cgroup_limit(const Cgroup *group);
/* What this process can have at most: that limit, or the machine's memory. */
uint64_t cgroup_available_memory(void);
/* The same for a group that is located already, or 0 if a file could not be read. */
uint64_t cgroup_size(const Cgroup *group);

typedef struct CgroupRoom {
    uint64_t limit;
    uint64_t working_set;  /* usage, less the caches that the kernel can drop */
    bool unreadable;       /* for want of a file descriptor, say: the figures mean nothing */
    uint64_t files_in_use; /* the part of the working set that could be dropped too */
} CgroupRoom;

/* The level with the least room; the machine itself counts as the outermost. */
CgroupRoom cgroup_tightest(const Cgroup *group);

#endif
