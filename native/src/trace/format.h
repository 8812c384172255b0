/* The layout of a profile. docs/profile-reference.md describes it; a change needs a new version. */
#ifndef TRACE_FORMAT_H
#define TRACE_FORMAT_H

#include <stddef.h>
#include <stdint.h>

#define FORMAT_MAGIC "inferpool trace\n"
#define FORMAT_VERSION 2
#define TEXT_PIECE_BYTES 24
#define MAX_TEXT_BYTES 1008

/* A flight recording is made of segments: one for the header and the digests, and a ring of
 * others. */
#define SEGMENT_BYTES ((size_t)256 << 10)
/* A segment is full once it has room for fewer records than this: more than any one step writes. */
#define SEGMENT_SPARE_RECORDS 128

typedef enum Ending {
    ENDING_NONE,
    ENDING_COMPLETE,
    ENDING_SIZE_CAP,
    ENDING_WRITE_ERROR,
    ENDING_SIGTERM
} Ending;

typedef struct FileHeader {
    char magic[16];
    uint32_t version, ending, pid, parent_pid, is_sibling, error_number;
    uint64_t started_unix_ns, record_count, prior_live_bytes, container_limit_bytes;
    uint64_t ring_segments;   /* 0 unless it is a flight recording */
    uint64_t inherited_bytes; /* of a forked process: its anonymous memory at the fork */
    char unused[40];
} FileHeader;

typedef enum RecordKind {
    RECORD_ALLOCATE = 1,
    RECORD_FREE,
    RECORD_REFUSE,
    RECORD_SAMPLE,
    RECORD_BOUNDS,
    RECORD_MARK_BEGIN,
    RECORD_MARK_END,
    RECORD_TEXT,
    RECORD_SITE,
    RECORD_TAG,
    RECORD_SETTING,
    RECORD_IMPORT,
    RECORD_WAIT,
    RECORD_SURVEY,
    RECORD_EXIT,
    RECORD_SEGMENT,
    RECORD_ROOM,
    RECORD_SPILL
} RecordKind;

typedef struct Record {
    uint32_t head;  /* kind | thread << 8 */
    uint32_t label; /* tag | site << 8 */
    uint64_t time, a, b;
} Record;

/* What the process's memory is made of, in bytes. Each record holds two of the fields. */
typedef struct Survey {
    uint64_t process, proportional;
    uint64_t unshared, inherited; /* anonymous pages: its own, and those a fork shares */
    uint64_t pool, shared;
    uint64_t mapped, code;
    uint64_t stacks, shared_memory;
    uint64_t libc_resident, libc_separate; /* its heaps, and the blocks that it maps one by one */
    uint64_t libc_used, libc_free;         /* of its heaps, resident or not */
    uint64_t python, faulted;
} Survey;

/* One second of a flight recording. */
typedef struct Digest {
    uint64_t time, least_live, most_live, resident, process, least_outside;
    uint64_t allocated, imports; /* since the start */
} Digest;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "profiles are little-endian");
_Static_assert(sizeof(FileHeader) == 128 && sizeof(Record) == 32, "the layout has no padding");

#endif
