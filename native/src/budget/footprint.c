#include "budget/footprint.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/machine.h"
#include "base/os.h"
#include "base/process_tree.h"
#include "ledger/ledger.h"
#include "ledger/spilled.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_HOLDERS 1024
/* Scans take at most a 50th of the time, and a 1000th while no resident size changes. */
#define SCANNING_SHARE 50
#define SCANNING_SHARE_AT_REST 1000
#define SHORTEST_GAP (100 * MILLISECOND)

typedef struct Resident {
    size_t anonymous, of_files;
} Resident;

/* One process, at the time of the scan. */
typedef struct Holder {
    Resident resident;
    size_t proportional;
    size_t proportional_of_files;
    size_t exclusive; /* the part of `proportional` that no other process maps */
} Holder;

struct Scan {
    uint64_t started_ns, ended_ns, pid_namespace;
    size_t count, fork_shared;
    Lineage members[LEDGER_SLOTS + 1];
    pid_t pids[MOST_HOLDERS];
    Holder holders[MOST_HOLDERS];
};

static Scan *latest;
static size_t bytes_last_read;
static _Atomic uint64_t forked_ns;
static bool has_changed; /* since the latest scan */

/* Returns false with `errno` set if the process has gone or cannot be read. */
static bool read_resident(pid_t pid, Resident *resident) {
    char path[32], text[160], *next = text;
    (void)snprintf(path, sizeof path, "/proc/%d/statm", pid);
    errno = ESRCH;
    if (!os_read_file(path, text, sizeof text))
        return false;
    (void)strtoull(next, &next, 10);
    size_t all = strtoull(next, &next, 10), of_files = strtoull(next, &next, 10);
    *resident = (Resident){excess_over(all, of_files) * machine.page, of_files * machine.page};
    errno = ESRCH;
    return all > 0; /* a zombie has no pages */
}

static bool is_own_failure(void) {
    return errno == EMFILE || errno == ENFILE || errno == ENOMEM;
}

static size_t bytes_after(const char *line, const char *label) {
    size_t length = strlen(label);
    return strncmp(line, label, length) == 0 ? strtoull(line + length, NULL, 10) << 10 : 0;
}

/* A spilled block is a shared mapping of a file. The kernel shows a nameless one as "#INODE". */
static bool is_spilled(const char *heading) {
    return strstr(heading, " rw-s ") && !strstr(heading, " /dev/shm/") &&
           (strstr(heading, "/#") || strstr(heading, "/" SPILLED_FILE_PREFIX));
}

/* smaps_rollup has the form of smaps, with one entry for all mappings. */
static bool read_mappings(pid_t pid, const char *name, Holder *holder) {
    char path[48], *rest;
    (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    Lines *lines = os_open_lines(path);
    if (!lines)
        return false;
    size_t resident = 0, proportional = 0, anonymous = 0, exclusive = 0, anonymous_share = 0;
    bool counts = true;
    for (const char *line; (line = os_next_line(lines));) {
        (void)strtoull(line, &rest, 16);
        if (*rest == '-')
            counts = !is_spilled(line);
        resident += bytes_after(line, "Rss:");
        anonymous += bytes_after(line, "Anonymous:");
        if (!counts)
            continue;
        proportional += bytes_after(line, "Pss:");
        anonymous_share += bytes_after(line, "Pss_Anon:");
        exclusive += bytes_after(line, "Private_Clean:") + bytes_after(line, "Private_Dirty:");
    }
    os_close_lines(lines);
    /* Only smaps_rollup has Pss_Anon, and only from Linux 5.3. */
    *holder = (Holder){{anonymous, excess_over(resident, anonymous)},
                       proportional,
                       excess_over(proportional, anonymous_share ? anonymous_share : anonymous),
                       exclusive};
    return resident > 0;
}

static bool read_holder(pid_t pid, Holder *holder) {
    return (!spilled_in_group() && read_mappings(pid, "smaps_rollup", holder)) ||
           read_mappings(pid, "smaps", holder);
}

/* The kernel hides the mappings of a process that has changed its user, as gunicorn's workers can.
 * Such a process is taken to share as many bytes as this one does. */
static Holder estimate_holder(Resident resident, const Holder *own, size_t count) {
    size_t all = resident.anonymous + resident.of_files;
    size_t saved = excess_over(own->resident.anonymous + own->resident.of_files, own->proportional);
    size_t proportional = larger(excess_over(all, saved), all / count);
    return (Holder){resident, proportional, smaller(own->proportional_of_files, proportional), 0};
}

static bool is_visible(const LedgerAccount *account, const Scan *scan) {
    return account->pid && account->pid_namespace == scan->pid_namespace;
}

static void list_processes(Scan *scan) {
    size_t count = 0;
    scan->pid_namespace = process_tree_namespace();
    scan->members[count++] = process_tree_own_lineage();
    for (LedgerMember member = {0}; ledger_next_live(&member);) {
        const LedgerAccount *account = &member.slot->account;
        if (is_visible(account, scan))
            scan->members[count++] = (Lineage){(pid_t)account->pid, (pid_t)account->root_pid};
    }
    scan->count = process_tree_list(scan->members, count, scan->pids, MOST_HOLDERS);
}

/* The pools' blocks that forks share, once for each process that has them. */
static size_t read_fork_shared(void) {
    size_t bytes = 0;
    for (LedgerMember member = {0}; ledger_next(&member);) {
        const LedgerAccount *account = &member.slot->account;
        bytes +=
            smaller(larger(account->inherited, account->shared_with_children), machine.physical);
    }
    return bytes;
}

static void discard(Scan *scan) {
    if (scan)
        os_unmap((uintptr_t)scan, sizeof *scan);
}

/* If a process forks or ends during a scan, the others' shares add up to too little. The total is
 * at least all of one process's memory, and what each of the others has to itself. */
static void raise_to_lower_bound(Scan *scan) {
    size_t total = 0, exclusive = 0, most_shared = 0;
    for (size_t index = 0; index < scan->count; index++) {
        const Holder *holder = &scan->holders[index];
        size_t whole = holder->resident.anonymous + holder->proportional_of_files;
        total += holder->proportional;
        exclusive += holder->exclusive;
        most_shared = larger(most_shared, excess_over(whole, holder->exclusive));
    }
    scan->holders[0].proportional += excess_over(exclusive + most_shared, total);
}

Scan *footprint_scan(void) {
    DEFER_CANCELLATION();
    Scan *scan = os_map(sizeof *scan);
    if (!scan)
        return NULL;
    scan->started_ns = os_now_ns();
    list_processes(scan);
    scan->fork_shared = read_fork_shared();
    /* This process is the first in the list. */
    for (size_t index = 0; index < scan->count; index++) {
        Resident resident;
        if (read_holder(scan->pids[index], &scan->holders[index]))
            continue;
        if (read_resident(scan->pids[index], &resident)) {
            scan->holders[index] = estimate_holder(resident, &scan->holders[0], scan->count);
        } else if (is_own_failure()) {
            discard(scan);
            return NULL;
        }
    }
    raise_to_lower_bound(scan);
    scan->ended_ns = os_now_ns();
    return scan;
}

void footprint_note_fork(void) {
    forked_ns = os_now_ns();
}

void footprint_accept(Scan *scan) {
    if (!scan || (latest && latest->started_ns > scan->started_ns)) {
        discard(scan);
        return;
    }
    discard(latest);
    latest = scan;
    has_changed = false;
}

static bool was_scanned(pid_t pid) {
    for (size_t index = 0; index < latest->count; index++)
        if (latest->pids[index] == pid)
            return true;
    return false;
}

/* Anonymous pages that a process has gained are its own. Pages of files may be shared. */
static void add_scanned(Footprint *sum) {
    size_t mapped_since = 0;
    for (size_t index = 0; index < latest->count; index++) {
        const Holder *then = &latest->holders[index];
        Resident now;
        if (!read_resident(latest->pids[index], &now)) {
            sum->unreadable |= is_own_failure();
            sum->doubtful += excess_over(then->proportional, then->exclusive);
            continue;
        }
        size_t unmapped = smaller(excess_over(then->resident.of_files, now.of_files),
                                  then->proportional_of_files);
        sum->processes++;
        sum->bytes +=
            excess_over(then->proportional + now.anonymous, then->resident.anonymous + unmapped);
        sum->of_files += then->proportional_of_files - unmapped;
        sum->doubtful += unmapped;
        mapped_since += excess_over(now.of_files, then->resident.of_files);
    }
    sum->doubtful += excess_over(mapped_since, spilled_in_group());
    /* A block that one side of a fork has freed may live on in the other. */
    sum->doubtful += excess_over(latest->fork_shared, read_fork_shared());
}

static void add_unscanned_members(Footprint *sum) {
    for (LedgerMember member = {0}; ledger_next(&member);) {
        const LedgerAccount *account = &member.slot->account;
        Resident now;
        if (!is_visible(account, latest)) /* of one in another PID namespace, only the pool shows */
            sum->bytes += smaller(account->held, machine.physical);
        else if (!was_scanned((pid_t)account->pid) && read_resident((pid_t)account->pid, &now))
            sum->doubtful += now.anonymous + now.of_files;
    }
}

Footprint footprint_read(void) {
    if (!latest)
        footprint_accept(footprint_scan());
    if (!latest)
        return (Footprint){.unreadable = true};
    Footprint sum = {0};
    add_scanned(&sum);
    add_unscanned_members(&sum);
    has_changed |= sum.bytes + sum.doubtful != bytes_last_read;
    bytes_last_read = sum.bytes + sum.doubtful;
    return sum;
}

static bool is_older_than(uint64_t scan_times) {
    return !latest || latest->started_ns <= forked_ns ||
           os_now_ns() >=
               latest->ended_ns +
                   larger((latest->ended_ns - latest->started_ns) * scan_times, SHORTEST_GAP);
}

bool footprint_is_due(void) {
    return is_older_than(has_changed ? SCANNING_SHARE : SCANNING_SHARE_AT_REST);
}

/* Twice the background's gap, so that a busy process's allocations seldom have to scan. */
bool footprint_is_stale(void) {
    return is_older_than(UINT64_C(2) * SCANNING_SHARE);
}
