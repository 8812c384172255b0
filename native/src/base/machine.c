#include "base/machine.h"

#include "base/bits.h"
#include "base/checkers.h"
#include "base/os.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define HUGE_PAGE_FILES "/sys/kernel/mm/transparent_hugepage/"
#define SMALLEST_FRAME ((size_t)1 << 20)
#define PLAIN_FRAME ((size_t)2 << 20)
#define ADDRESSABLE ((size_t)1 << 46)
#define OVERCOMMIT_ALWAYS 1

MachineFacts machine;

static size_t read_number(const char *path, size_t fallback) {
    char text[32];
    return os_read_file(path, text, sizeof text) ? strtoull(text, NULL, 10) : fallback;
}

static const char *read_huge_page_mode(void) {
    char text[64];
    if (!os_read_file(HUGE_PAGE_FILES "enabled", text, sizeof text))
        return "unavailable";
    if (strstr(text, "[never]") || prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        return "never";
    return strstr(text, "[always]") ? "always" : "madvise";
}

static void probe_frames(void) {
    size_t huge = read_number(HUGE_PAGE_FILES "hpage_pmd_size", 0);
    /* With 16 or 64 KiB pages a huge page can be 32 or 512 MiB, too coarse to follow tensors. */
    bool suits = huge >= SMALLEST_FRAME && huge <= machine.page * MAX_PAGES_PER_FRAME;
    machine.frame = suits ? huge : PLAIN_FRAME;
    machine.frame_shift = lowest_bit(machine.frame);
    machine.pages_per_frame = machine.frame / machine.page;
    machine.huge_page_mode = suits ? read_huge_page_mode() : "unavailable";
    machine.huge_pages_always = strcmp(machine.huge_page_mode, "always") == 0;
    machine.huge_pages =
        machine.huge_pages_always || strcmp(machine.huge_page_mode, "madvise") == 0;
}

static void probe_memory(void) {
    struct sysinfo info;
    bool known = sysinfo(&info) == 0;
    machine.physical = known ? (size_t)info.totalram * info.mem_unit : ADDRESSABLE;
    /* The kernel refuses malloc a size beyond memory and swap, but grants a MAP_NORESERVE range.
     * Without this bound such a size would end in an OOM kill instead of an error. */
    bool bounded = known && read_number("/proc/sys/vm/overcommit_memory", 0) != OVERCOMMIT_ALWAYS;
    machine.largest_block =
        bounded ? machine.physical + (size_t)info.totalswap * info.mem_unit : ADDRESSABLE;
}

static void probe(void) {
    checkers_detect();
    machine.page = (size_t)sysconf(_SC_PAGESIZE);
    machine.page_shift = lowest_bit(machine.page);
    probe_frames();
    probe_memory();
    machine.max_mappings = read_number("/proc/sys/vm/max_map_count", 65530);
    machine.page_moves = !checkers_under_valgrind() && os_can_move(machine.page);
}

void machine_probe(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, probe);
}

bool machine_limits_data(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

size_t machine_address_share(size_t wanted, size_t parts_of_limit) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return wanted;
    return smaller(wanted, round_up(limit.rlim_cur / parts_of_limit, machine.frame));
}
