/* What the kernel says about this process now. */
#ifndef BASE_PROCESS_H
#define BASE_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct ProcessMemory {
    size_t resident;
    size_t anonymous; /* the part of that which belongs to no file */
} ProcessMemory;

/* Zero if it cannot be told. */
ProcessMemory process_memory(void);

/* A descriptor and its file's identity, since the program may close it and reuse the number. */
typedef struct KeptFile {
    int descriptor;
    dev_t device;
    ino_t inode;
} KeptFile;

/* A background thread that opens a file may take a low descriptor which the program has just closed
 * in order to get it back, as when it redirects its output. So whoever starts the thread opens the
 * file for process_memory, and the thread uses that. */
KeptFile process_open_memory_file(void);
void process_use_memory_file(KeptFile file);
void process_close_memory_file(KeptFile file);

/* Returns how many bytes of these addresses belong to `owner`, a pool. */
typedef size_t (*Overlap)(const void *owner, uintptr_t start, size_t size);

typedef struct ProcessPages {
    size_t resident;
    size_t shared; /* the part of that which another process maps too */
} ProcessPages;

/* How much of the owner's addresses is in memory. Takes milliseconds. */
bool process_pages_within(Overlap overlap, const void *owner, ProcessPages *pages);

typedef struct Activity {
    uint64_t cpu_ns, wake_ups, faults;
} Activity;

/* These two are for the core's own threads. */

/* Leaves what the calling thread has done so far out of process_program_activity. */
void process_note_own_activity(void);
/* What the program's threads have done so far. */
Activity process_program_activity(void);

/* 0 if it cannot be told. */
size_t process_thread_count(void);
/* False where starting a thread could deadlock. The malloc library then asks again later. */
bool process_may_start_thread(void);
/* Each of the core's threads calls this as it begins and as it ends. */
void process_count_own_thread(bool begins);
/* Whether all of the program's threads have ended. The core's must then end too, or the process
 * would never exit. */
bool process_has_only_own_threads(void);

/* Remembers the process's ID. Call when the library is loaded, and in a forked child. */
void process_note_id(void);
/* Whether this is a child for which no fork handler ran: that of vfork, _Fork or a bare clone. It
 * has its parent's records, but none of the core's threads. */
bool process_skipped_fork_handlers(void);

#endif
