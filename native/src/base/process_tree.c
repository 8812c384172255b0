#include "base/process_tree.h"

#include "base/cancellation.h"
#include "base/error.h"
#include "base/os.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENVIRONMENT_BYTES ((size_t)2 << 20)
#define MOST_PROCESSES ((size_t)1 << 17)
#define MOST_GENERATIONS 64

static pid_t own_root;

/* 0 if it has none or has gone. The file reads "PID (NAME) STATE PARENT", and a name may hold any
 * character. */
static pid_t parent_of(pid_t pid) {
    char path[32], text[160];
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *name_end = os_read_file(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* `entries` is a list of NAME=VALUE strings that ends with an empty one. */
static bool has_own_value(const char *entries, const char *name) {
    const char *own = getenv(name);
    size_t length = strlen(name);
    for (; *entries; entries += strlen(entries) + 1)
        if (strncmp(entries, name, length) == 0 && entries[length] == '=')
            return strcmp(entries + length + 1, own ? own : "") == 0;
    return !own || !*own;
}

static bool was_started_alike(pid_t pid) {
    char path[32], *entries = os_map(ENVIRONMENT_BYTES);
    if (!entries)
        return false;
    (void)snprintf(path, sizeof path, "/proc/%d/environ", pid);
    bool is_alike = os_read_file(path, entries, ENVIRONMENT_BYTES - 1) &&
                    has_own_value(entries, "INFERPOOL_MEMORY") &&
                    has_own_value(entries, "INFERPOOL_GROUP");
    os_unmap((uintptr_t)entries, ENVIRONMENT_BYTES);
    return is_alike;
}

/* This runs when the library is loaded, and forked workers inherit the answer. A master that sets
 * its title later, as gunicorn's does, overwrites the environment that /proc shows. */
__attribute__((constructor)) static void find_own_root(void) {
    const char *memory = getenv("INFERPOOL_MEMORY");
    if (!memory || !*memory)
        return;
    KEEP_ERRNO();
    own_root = getpid();
    for (pid_t parent = parent_of(own_root); parent && was_started_alike(parent);
         parent = parent_of(parent))
        own_root = parent;
}

Lineage process_tree_own_lineage(void) {
    return (Lineage){getpid(), own_root};
}

uint64_t process_tree_namespace(void) {
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

/* A root that has ended may have left its PID to a stranger. */
static pid_t living_root(Lineage member) {
    pid_t ancestor = member.root ? member.pid : 0;
    for (int step = 0; step < MOST_GENERATIONS && ancestor && ancestor != member.root; step++)
        ancestor = parent_of(ancestor);
    return ancestor && ancestor == member.root ? ancestor : member.pid;
}

typedef struct Link {
    pid_t child, parent;
} Link;

static size_t read_links(Link *links) {
    DIR *listing = opendir("/proc");
    if (!listing)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry = readdir(listing); entry && count < MOST_PROCESSES;
         entry = readdir(listing)) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0)
            links[count++] = (Link){pid, parent_of(pid)};
    }
    closedir(listing);
    return count;
}

static size_t add_once(pid_t pid, pid_t *found, size_t count, size_t capacity) {
    for (size_t index = 0; index < count; index++)
        if (found[index] == pid)
            return count;
    if (count < capacity)
        found[count++] = pid;
    return count;
}

size_t process_tree_list(const Lineage *members, size_t member_count, pid_t *found,
                         size_t capacity) {
    DEFER_CANCELLATION();
    size_t count = 0;
    for (size_t index = 0; index < member_count; index++) {
        count = add_once(members[index].pid, found, count, capacity);
        count = add_once(living_root(members[index]), found, count, capacity);
    }
    Link *links = os_map(MOST_PROCESSES * sizeof *links);
    if (!links)
        return count;
    size_t link_count = read_links(links);
    for (size_t next = 0; next < count; next++)
        for (size_t index = 0; index < link_count; index++)
            if (links[index].parent == found[next])
                count = add_once(links[index].child, found, count, capacity);
    os_unmap((uintptr_t)links, MOST_PROCESSES * sizeof *links);
    return count;
}
