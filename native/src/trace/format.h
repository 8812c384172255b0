/* The layout of a profile. docs/profiler.md describes it; a change needs a new version. */
#ifndef TRACE_FORMAT_H
#define TRACE_FORMAT_H

#include <stdint.h>

#define FORMAT_MAGIC "inferpool trace\n"
#define FORMAT_VERSION 2
#define TEXT_PIECE_BYTES 24
#define MAX_TEXT_BYTES 1008

typedef enum Ending { ENDING_NONE, ENDING_COMPLETE, ENDING_SIZE_CAP, ENDING_WRITE_ERROR } Ending;

typedef struct FileHeader {
    char magic[16];
    uint32_t version, ending, pid, parent_pid, is_sibling, error_number;
    uint64_t started_unix_ns, record_count, prior_live_bytes, container_limit_bytes;
    char unused[56];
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
    RECORD_WAIT
} RecordKind;

typedef struct Record {
    uint32_t head;  /* kind | thread << 8 */
    uint32_t label; /* tag | site << 8 */
    uint64_t time, a, b;
} Record;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "profiles are little-endian");
_Static_assert(sizeof(FileHeader) == 128 && sizeof(Record) == 32, "the layout has no padding");

#endif
