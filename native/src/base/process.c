#include "base/process.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/machine.h"
#include "base/os.h"
#include "inferpool_host.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static pid_t noted_id;
static atomic_size_t own_threads;
static struct {
    _Atomic uint64_t cpu_ns, wake_ups, faults;
} own_activity;

ProcessMemory process_memory(void) {
    char text[160], *next = text;
    if (!os_read_file("/proc/self/statm", text, sizeof text))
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
        if (*rest == '-')
            owned = overlap(owner, start, excess_over(strtoull(rest + 1, NULL, 16), start));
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
