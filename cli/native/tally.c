#include "tally.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROWS = 1024, NAME_BYTES = 96 };

typedef struct Row {
    _Atomic uint64_t key; /* 0 while the row is free */
    uint64_t kind;
    _Atomic uint64_t count, bytes;
    char name[NAME_BYTES];
} Row;

static Row *rows;

bool tally_open(void) {
    const char *path = getenv("_INFERPOOL_CENSUS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) {
        return false;
    }
    void *mapped = mmap(NULL, ROWS * sizeof(Row), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    rows = mapped == MAP_FAILED ? NULL : mapped;
    return rows;
}

static uint64_t key_of(Kind kind, const char *name) {
    uint64_t key = kind;
    for (; *name; name++) {
        key = key * 1000003 + (unsigned char)*name;
    }
    return key | (uint64_t)1 << 63;
}

/* Takes no lock, so that a process may be killed at any point. If the table is full, the count is
 * added to another row of the same kind. */
static Row *row_for(Kind kind, const char *name) {
    uint64_t key = key_of(kind, name);
    Row *of_kind = NULL;
    for (size_t step = 0; step < ROWS; step++) {
        Row *row = &rows[(key + step) % ROWS];
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&row->key, &found, key)) {
            row->kind = kind;
            memcpy(row->name, name, strnlen(name, NAME_BYTES));
            return row;
        }
        if (found == key) {
            return row;
        }
        of_kind = row->kind == kind ? row : of_kind;
    }
    return of_kind;
}

void tally_add(Kind kind, const char *name, size_t bytes) {
    Row *row = row_for(kind, name);
    if (row) {
        row->count++;
        row->bytes += bytes;
    }
}
