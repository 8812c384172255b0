#include "base/process.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/machine.h"
#include "base/os.h"
#include "inferpool_host.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MEMORY_FILE "/proc/self/statm"

static pid_t noted_id;
static atomic_size_t own_threads;
static struct {
    _Atomic uint64_t cpu_ns, wake_ups, faults;
} own_activity;

static _Thread_local KeptFile memory_file = {.descriptor = -1};

static bool is_still_open(const KeptFile *file) {
    struct stat now;
    return file->descriptor >= 0 && fstat(file->descriptor, &now) == 0 &&
           now.st_dev == file->device && now.st_ino == file->inode;
}

KeptFile process_open_memory_file(void) {
    int descriptor = os_move_descriptor_aside(open(MEMORY_FILE, O_RDONLY | O_CLOEXEC));
    struct stat status = {0};
    fstat(descriptor, &status);
    return (KeptFile){descriptor, status.st_dev, status.st_ino};
}

void process_use_memory_file(KeptFile file) {
    memory_file = file;
}

void process_close_memory_file(KeptFile file) {
    if (is_still_open(&file))
        close(file.descriptor);
}

ProcessMemory process_memory(void) {
    char text[160] = "", *next = text;
    bool has_read = is_still_open(&memory_file)
                        ? pread(memory_file.descriptor, text, sizeof text - 1, 0) > 0
                        : os_read_file(MEMORY_FILE, text, sizeof text);
    if (!has_read)
        return (ProcessMemory){0};
    (void)strtoull(next, &next, 10);
    size_t resident = strtoull(next, &next, 10), of_files = strtoull(next, &next, 10);
    return (ProcessMemory){resident * machine.page, excess_over(resident, of_files) * machine.page};
}

static size_t bytes_after(const char *line, const char *label) {
    size_t length = strlen(label);
    return strncmp(line, label, length) == 0 ? strtoull(line + length, NULL, 10) << 10 : 0;
}

/* Not mincore, which systemd's filter kills for and gVisor answers with "all", nor pagemap, which
 * a process cannot open once it has changed its user. */
bool process_pages_within(Overlap overlap, const void *owner, ProcessPages *pages) {
    DEFER_CANCELLATION();
    Lines *mappings = os_open_lines("/proc/self/smaps");
    if (!mappings)
        return false;
    char *rest;
    size_t owned = 0;
    *pages = (ProcessPages){0};
    for (const char *line; (line = os_next_line(mappings));) {
        uintptr_t start = strtoull(line, &rest, 16);
        if (*rest == '-') {
            /* Mappings come in order of address, and the kernel walks only those that are read. */
            if (!overlap(owner, start, UINTPTR_MAX - start))
                break;
            owned = overlap(owner, start, excess_over(strtoull(rest + 1, NULL, 16), start));
        }
        pages->resident += smaller(owned, bytes_after(line, "Rss:"));
        pages->shared +=
            smaller(owned, bytes_after(line, "Shared_Clean:") + bytes_after(line, "Shared_Dirty:"));
    }
    os_close_lines(mappings);
    return true;
}

static Activity activity_of(int who, clockid_t clock) {
    struct rusage usage = {0};
    getrusage(who, &usage);
    return (Activity){os_clock_ns(clock), (uint64_t)usage.ru_nvcsw,
                      (uint64_t)(usage.ru_minflt + usage.ru_majflt)};
}

void process_note_own_activity(void) {
    static _Thread_local Activity noted;
    Activity now = activity_of(RUSAGE_THREAD, CLOCK_THREAD_CPUTIME_ID);
    own_activity.cpu_ns += now.cpu_ns - noted.cpu_ns;
    own_activity.wake_ups += now.wake_ups - noted.wake_ups;
    own_activity.faults += now.faults - noted.faults;
    noted = now;
}

Activity process_program_activity(void) {
    process_note_own_activity();
    Activity all = activity_of(RUSAGE_SELF, CLOCK_PROCESS_CPUTIME_ID);
    return (Activity){excess_over(all.cpu_ns, own_activity.cpu_ns),
                      excess_over(all.wake_ups, own_activity.wake_ups),
                      excess_over(all.faults, own_activity.faults)};
}

static size_t count_threads(bool *first_has_ended) {
    char status[4096];
    const char *label = "\nThreads:";
    if (!os_read_file("/proc/self/status", status, sizeof status))
        return 0;
    *first_has_ended = strstr(status, "\nState:\tZ");
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

size_t process_thread_count(void) {
    bool ignored;
    return count_threads(&ignored);
}

bool process_may_start_thread(void) {
    return !inferpool_private_malloc_puts_off_thread || !inferpool_private_malloc_puts_off_thread();
}

void process_count_own_thread(bool begins) {
    own_threads += begins ? 1 : (size_t)-1;
}

bool process_has_only_own_threads(void) {
    /* This link can be read for as long as the main thread lives, and that opens no descriptor. */
    if (readlink("/proc/self/cwd", &(char){0}, 1) >= 0)
        return false;
    bool first_has_ended = false;
    size_t own = own_threads;
    /* A main thread that has ended stays in the count, as a zombie, until the process ends. */
    return count_threads(&first_has_ended) == own + 1 && first_has_ended && own == own_threads;
}

void process_note_id(void) {
    noted_id = getpid();
    own_threads = 0;
    own_activity.cpu_ns = own_activity.wake_ups = own_activity.faults = 0;
}

bool process_skipped_fork_handlers(void) {
    return noted_id && noted_id != getpid();
}
