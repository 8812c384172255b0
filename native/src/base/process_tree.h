/* Finding the processes of a service: its members' masters, launchers and children. */
#ifndef BASE_PROCESS_TREE_H
#define BASE_PROCESS_TREE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* A process and its root: the oldest ancestor that was started with the same INFERPOOL_MEMORY and
 * INFERPOOL_GROUP, or 0 if there is none. */
typedef struct Lineage {
    pid_t pid, root;
} Lineage;

Lineage process_tree_own_lineage(void);
/* Two processes mean the same by a PID only if this is the same for both. */
uint64_t process_tree_namespace(void);

/* Lists these processes, their roots, and all descendants of either. Returns how many it wrote,
 * which is `capacity` at most. It reads a file for each process on the machine. */
size_t process_tree_list(const Lineage *members, size_t member_count, pid_t *found,
                         size_t capacity);

#endif
