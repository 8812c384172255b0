#include "base/error.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "inferpool_private.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LINE_MAX_BYTES 768
#define PREFIX "inferpool: "
#define REFUSALS_KEPT 4096

static _Thread_local char last_error[LINE_MAX_BYTES];
/* Hashes of recent refusals' messages, each at the index that it gives itself. */
static _Atomic uint64_t refusals[REFUSALS_KEPT];

/* Only up to the next colon, since runtimes cut the message short or append to it. */
static uint64_t hash_refusal(const char *message) {
    const char *rest = message + strlen(PREFIX);
    return hash_text(rest, strcspn(rest, ":"), 0);
}

__attribute__((format(printf, 2, 0))) static void compose(char *line, const char *format,
                                                          va_list arguments) {
    memcpy(line, PREFIX, sizeof PREFIX);
    (void)vsnprintf(line + strlen(PREFIX), LINE_MAX_BYTES - strlen(PREFIX), format, arguments);
    /* Messages quote what users typed, which must not break the line or steer a terminal. */
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = '?';
}

/* Not through stdio, whose lock a thread that is allocating may hold. */
static void write_line(const char *text) {
    DEFER_CANCELLATION();
    char line[LINE_MAX_BYTES + 1];
    int length = snprintf(line, sizeof line, "%s\n", text);
    ssize_t ignored = write(STDERR_FILENO, line, (size_t)length);
    (void)ignored;
}

inferpool_status fail(inferpool_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(last_error, format, arguments);
    va_end(arguments);
    if (status == INFERPOOL_ERROR_LIMIT || status == INFERPOOL_ERROR_BUSY) {
        uint64_t hash = hash_refusal(last_error);
        refusals[hash % REFUSALS_KEPT] = hash;
    }
    return status;
}

bool inferpool_private_has_refused(const char *message) {
    if (strncmp(message, PREFIX, strlen(PREFIX)) != 0)
        return false;
    uint64_t hash = hash_refusal(message);
    return refusals[hash % REFUSALS_KEPT] == hash;
}

void print_line(const char *format, ...) {
    char line[LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    compose(line, format, arguments);
    va_end(arguments);
    write_line(line);
}

void print_last_error(void) {
    write_line(last_error);
}

const char *inferpool_last_error(void) {
    return last_error;
}

SizeText format_size(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    SizeText size;
    if (bytes < 1024) {
        (void)snprintf(size.text, sizeof size.text, "%" PRIu64 " B", bytes);
        return size;
    }
    size_t unit = 0;
    double scaled = (double)bytes / 1024;
    for (; scaled >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        scaled /= 1024;
    /* Whole tenths, since "%.1f" follows the program's locale. */
    uint64_t tenths = (uint64_t)(scaled * 20 + 1) / 2;
    (void)snprintf(size.text, sizeof size.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10,
                   tenths % 10, units[unit]);
    return size;
}
