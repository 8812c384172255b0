#include "trace/survey.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/os.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* glibc aligns the heaps of its per-thread arenas to this size, which is how they are
 * recognized. */
#define LIBC_HEAP_BYTES ((uintptr_t)64 << 20)
#define LARGEST_STACK_GUARD ((uintptr_t)64 << 10)

typedef enum Use { USE_OTHER, USE_POOL, USE_FILE, USE_STACK, USE_LIBC, USE_SHARED_MEMORY } Use;

typedef struct Mapping {
    uintptr_t start, end;
    uint64_t inode;
    Use use;
    bool is_guard;
    uint64_t resident, shared, anonymous;
} Mapping;

typedef struct Walk {
    Overlap overlap;
    const void *pool;
    Survey *survey;
    Mapping mapping;
    /* A library is several mappings in a row, of which one is executable. */
    struct {
        uint64_t inode, resident, unshared;
        bool is_code;
    } file;
} Walk;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void end_of_file(Walk *walk) {
    *(walk->file.is_code ? &walk->survey->code : &walk->survey->mapped) += walk->file.resident;
    walk->survey->shared += walk->file.is_code ? 0 : walk->file.unshared;
    memset(&walk->file, 0, sizeof walk->file);
}

static void end_of_mapping(Walk *walk) {
    const Mapping *mapping = &walk->mapping;
    Survey *survey = walk->survey;
    uint64_t of_file = excess_over(mapping->resident, mapping->anonymous);
    /* The kernel does not say which of a mapping's pages are shared. Assume the file's own first,
     * and the rest to be anonymous pages from a fork. */
    uint64_t inherited = excess_over(mapping->shared, of_file);
    survey->process += mapping->resident;
    survey->inherited += inherited;
    survey->unshared += excess_over(mapping->anonymous, inherited);
    survey->shared += mapping->use == USE_POOL ? 0 : mapping->shared;
    survey->pool += mapping->use == USE_POOL ? mapping->resident : 0;
    survey->stacks += mapping->use == USE_STACK ? mapping->resident : 0;
    survey->libc_resident += mapping->use == USE_LIBC ? mapping->resident : 0;
    survey->shared_memory += mapping->use == USE_SHARED_MEMORY ? mapping->resident : 0;
    if (mapping->use == USE_FILE) {
        walk->file.resident += of_file;
        walk->file.unshared += excess_over(of_file, mapping->shared);
    }
}

static Use use_of(const Walk *walk, const Mapping *next, const char *rights, const char *name) {
    if (next->inode) {
        bool is_memory = starts_with(name, "/dev/") || starts_with(name, "/memfd:") ||
                         starts_with(name, "/SYSV") || *name == '[';
        return is_memory && rights[1] == 'w' && rights[3] == 's' ? USE_SHARED_MEMORY : USE_FILE;
    }
    if (walk->overlap(walk->pool, next->start, next->end - next->start))
        return USE_POOL;
    if (starts_with(name, "[heap]") || next->start % LIBC_HEAP_BYTES == 0)
        return USE_LIBC;
    bool is_guarded = walk->mapping.is_guard && walk->mapping.end == next->start;
    return is_guarded || starts_with(name, "[stack") ? USE_STACK : USE_OTHER;
}

static const char *next_field(const char *text) {
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

/* The line is "start-end rights offset device inode name". */
static void begin_mapping(Walk *walk, const char *line) {
    char *dash;
    const char *rights = next_field(line), *inode = next_field(next_field(next_field(rights)));
    if (!*inode)
        return;
    Mapping next = {.start = strtoull(line, &dash, 16), .inode = strtoull(inode, NULL, 10)};
    next.end = strtoull(dash + 1, NULL, 16);
    next.use = use_of(walk, &next, rights, next_field(inode));
    next.is_guard = next.use == USE_OTHER && starts_with(rights, "---") &&
                    next.end - next.start <= LARGEST_STACK_GUARD;
    end_of_mapping(walk);
    if (next.inode && next.inode != walk->file.inode) {
        end_of_file(walk);
        walk->file.inode = next.inode;
    }
    walk->file.is_code |= next.inode && rights[2] == 'x';
    walk->mapping = next;
}

static void add_if(const char *line, const char *label, uint64_t *sum) {
    if (*line == *label && starts_with(line, label))
        *sum += strtoull(line + strlen(label), NULL, 10) << 10;
}

static void read_line(Walk *walk, const char *line) {
    if (*line < 'A' || *line > 'Z') {
        begin_mapping(walk, line);
        return;
    }
    add_if(line, "Rss:", &walk->mapping.resident);
    add_if(line, "Pss:", &walk->survey->proportional);
    add_if(line, "Shared_Clean:", &walk->mapping.shared);
    add_if(line, "Shared_Dirty:", &walk->mapping.shared);
    add_if(line, "Anonymous:", &walk->mapping.anonymous);
}

typedef struct PartLine {
    size_t length;
    char line[256]; /* of a longer one, the start is enough */
} PartLine;

static void read_lines(Walk *walk, PartLine *part, const char *text, const char *end) {
    while (text < end) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t length = (size_t)((newline ? newline : end) - text);
        length = smaller(length, sizeof part->line - 1 - part->length);
        memcpy(part->line + part->length, text, length);
        part->length += length;
        if (!newline)
            return;
        part->line[part->length] = '\0';
        read_line(walk, part->line);
        part->length = 0;
        text = newline + 1;
    }
}

/* A program that closes every descriptor may meanwhile open a file of its own as ours. */
static bool is_still(int descriptor, const struct stat *opened) {
    struct stat now;
    return fstat(descriptor, &now) == 0 && now.st_dev == opened->st_dev &&
           now.st_ino == opened->st_ino;
}

bool survey_mappings(Overlap overlap, const void *pool, bool (*is_cancelled)(void), Survey *survey,
                     SurveyCost *cost) {
    DEFER_CANCELLATION();
    struct stat opened;
    int descriptor = open("/proc/self/smaps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &opened) != 0)
        return false;
    Walk walk = {.overlap = overlap, .pool = pool, .survey = survey};
    PartLine part = {0};
    char text[4096];
    ssize_t got = -1;
    uint64_t clock = os_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (off_t offset = 0; !is_cancelled(); offset += got) {
        got = pread(descriptor, text, sizeof text, offset);
        if (got <= 0)
            break;
        read_lines(&walk, &part, text, text + got);
        uint64_t took = os_clock_ns(CLOCK_THREAD_CPUTIME_ID) - clock;
        clock += took;
        cost->total_ns += took;
        cost->longest_ns = larger(cost->longest_ns, took);
    }
    end_of_mapping(&walk);
    end_of_file(&walk);
    if (!is_still(descriptor, &opened))
        return false;
    close(descriptor);
    return got == 0 && survey->process;
}
