#include "trace/log.h"

#include "base/bits.h"
#include "base/bus_guard.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The one part of the file that is mapped, and so counts towards the process's memory. */
#define WINDOW_BYTES SEGMENT_BYTES
#define MAX_DIGESTS ((SEGMENT_BYTES - sizeof(FileHeader)) / sizeof(Digest))

static struct {
    bool open;
    int descriptor;
    struct stat identity;
    FileHeader header;
    uint64_t size_cap, started_ns, time;
    uint64_t used, size; /* of the file: the records end at `used`, and zeros follow to `size` */
    char *window;
    uint64_t segment_count, digest_count; /* so far, in a flight recording */
} file;

static _Thread_local uint32_t thread_id;

/* A program that closes every descriptor may since have opened a file of its own as ours. */
static bool owns_descriptor(struct stat *now) {
    return fstat(file.descriptor, now) == 0 && now->st_dev == file.identity.st_dev &&
           now->st_ino == file.identity.st_ino;
}

static bool is_intact(void) {
    struct stat now;
    return owns_descriptor(&now) && (uint64_t)now.st_size == file.size &&
           !bus_guard_tripped(GUARDED_TRACE);
}

static void unmap_window(void) {
    bus_guard_watch(GUARDED_TRACE, NULL, 0);
    if (file.window)
        munmap(file.window, WINDOW_BYTES);
    file.window = NULL;
}

static void let_go(void) {
    DEFER_CANCELLATION();
    struct stat now;
    unmap_window();
    if (owns_descriptor(&now))
        close(file.descriptor);
    file.open = false;
}

static ssize_t write_at(const void *bytes, size_t size, uint64_t place) {
    DEFER_CANCELLATION();
    return pwrite(file.descriptor, bytes, size, (off_t)place);
}

static bool write_header(void) {
    return write_at(&file.header, sizeof file.header, 0) == sizeof file.header;
}

/* Puts the number of records in the header, so that a reader can tell if the file is cut short.
 * Returns the file's proper size. */
static uint64_t count_records(void) {
    uint64_t size = file.header.ring_segments ? file.size : file.used;
    file.header.record_count = (size - sizeof file.header) / sizeof(Record);
    return size;
}

static void end(Ending ending, int error_number) {
    if (file.size >= sizeof file.header && is_intact()) {
        uint64_t size = count_records();
        file.header.ending = ending;
        file.header.error_number = (uint32_t)error_number;
        /* If either call fails, the file reads as unfinished, and nothing more can be done. */
        (void)(ftruncate(file.descriptor, (off_t)size) == 0 && write_header());
    }
    let_go();
    if (ending == ENDING_SIZE_CAP)
        print_line("the recording ends at its size cap, %s (INFERPOOL_TRACE_LIMIT)",
                   format_size(file.size_cap).text);
    if (ending == ENDING_WRITE_ERROR)
        print_line("the recording ends, as its file cannot be written: %s", strerror(error_number));
}

/* Writing past `ulimit -f` would end the program with SIGXFSZ. */
static uint64_t largest_file(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* Real writes, so that a full disk is an error here and not a fault in the mapping. */
static int fill_with_zeros(uint64_t from, uint64_t to) {
    static char zeros[64 << 10];
    while (from < to) {
        ssize_t written = write_at(zeros, smaller(sizeof zeros, to - from), from);
        if (written > 0)
            from += (uint64_t)written;
        else if (written == 0 || errno != EINTR)
            return written ? errno : ENOSPC;
        file.size = larger(file.size, from);
    }
    return 0;
}

static int map_window(uint64_t start) {
    unmap_window();
    void *window =
        mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, (off_t)start);
    if (window == MAP_FAILED)
        return errno ? errno : ENOMEM;
    file.window = window;
    bus_guard_watch(GUARDED_TRACE, window, WINDOW_BYTES);
    return 0;
}

/* Returns an error number if there is no room for another record. */
static int extend(void) {
    uint64_t start = file.used - file.used % WINDOW_BYTES;
    if (!is_intact())
        return ESTALE;
    int error = fill_with_zeros(
        file.size, smaller(start + WINDOW_BYTES, smaller(file.size_cap, largest_file())));
    if (file.used + sizeof(Record) > file.size)
        return error ? error : EFBIG;
    return map_window(start);
}

static bool make_room(void) {
    if (file.used + sizeof(Record) <= file.size && !bus_guard_tripped(GUARDED_TRACE))
        return true;
    if (file.used + sizeof(Record) > file.size_cap) {
        end(ENDING_SIZE_CAP, 0);
        return false;
    }
    int error = extend();
    if (error)
        end(ENDING_WRITE_ERROR, error);
    return !error;
}

static void put(Record record) {
    if (!file.open || !make_room())
        return;
    Record *slot = (Record *)(file.window + file.used % WINDOW_BYTES);
    uint32_t head = record.head;
    record.head = 0;
    *slot = record;
    /* The head goes last: a record that a kill interrupts reads as the end of the file. */
    atomic_store_explicit((_Atomic uint32_t *)&slot->head, head, memory_order_release);
    file.used += sizeof record;
}

void log_open(int descriptor, FileHeader header, uint64_t size_cap) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    memcpy(header.magic, FORMAT_MAGIC, sizeof header.magic);
    header.version = FORMAT_VERSION;
    header.pid = (uint32_t)getpid();
    header.started_unix_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    memset(&file, 0, sizeof file);
    file.open = true;
    file.descriptor = descriptor;
    file.header = header;
    file.size_cap = header.ring_segments ? UINT64_MAX : size_cap;
    file.started_ns = os_now_ns();
    fstat(descriptor, &file.identity);
    errno = EFBIG;
    if (largest_file() >= sizeof header && write_header())
        file.used = file.size = sizeof header;
    else
        end(ENDING_WRITE_ERROR, errno);
}

bool log_is_open(void) {
    return file.open;
}

void log_append(RecordKind kind, uint32_t label, uint64_t a, uint64_t b) {
    if (!thread_id)
        thread_id = (uint32_t)syscall(SYS_gettid);
    file.time = larger(file.time, os_now_ns() - file.started_ns);
    put((Record){kind | thread_id << 8, label, file.time, a, b});
}

void log_append_text(RecordKind kind, uint32_t label, uint64_t a, const char *text, size_t length) {
    length = smaller(length, MAX_TEXT_BYTES);
    for (size_t done = 0; done < length; done += TEXT_PIECE_BYTES) {
        uint64_t piece[3] = {0};
        memcpy(piece, text + done, smaller(length - done, sizeof piece));
        put((Record){RECORD_TEXT, 0, piece[0], piece[1], piece[2]});
    }
    log_append(kind, label, a, length);
}

bool log_is_ring(void) {
    return file.header.ring_segments;
}

bool log_segment_is_full(void) {
    size_t room = SEGMENT_BYTES - file.used % SEGMENT_BYTES;
    return file.header.ring_segments && file.open &&
           (!file.window || room < SEGMENT_SPARE_RECORDS * sizeof(Record));
}

void log_begin_segment(uint64_t live_bytes) {
    uint64_t start = (1 + file.segment_count % file.header.ring_segments) * SEGMENT_BYTES;
    int error = !is_intact() ? ESTALE : start + SEGMENT_BYTES > largest_file() ? EFBIG : 0;
    if (!error)
        error = fill_with_zeros(smaller(start, file.size), start + SEGMENT_BYTES);
    if (!error)
        error = map_window(start);
    if (error) {
        end(ENDING_WRITE_ERROR, error);
        return;
    }
    file.used = start;
    log_append(RECORD_SEGMENT, 0, live_bytes, file.segment_count++);
}

void log_add_digest(const Digest *digest) {
    uint64_t place = sizeof file.header + file.digest_count++ % MAX_DIGESTS * sizeof *digest;
    if (!file.open)
        return;
    errno = ESTALE;
    if (!is_intact() || write_at(digest, sizeof *digest, place) < 0)
        end(ENDING_WRITE_ERROR, errno);
}

uint64_t log_time(void) {
    return file.time;
}

void log_close(void) {
    if (file.open)
        end(ENDING_COMPLETE, 0);
}

void log_expect_ending(Ending ending) {
    if (!file.open || !is_intact())
        return;
    file.header.ending = ending;
    count_records();
    write_header();
}

void log_abandon(void) {
    thread_id = 0;
    if (file.open)
        let_go();
}
