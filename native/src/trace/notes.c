#include "trace/notes.h"

#include "base/bits.h"
#include "base/os.h"
#include "base/process.h"
#include "base/tags.h"
#include "trace/history.h"
#include "trace/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SITE_SLOTS 16384
/* A sample takes some microseconds, so one is taken only after 8 MiB of growth or 5 ms. */
#define SAMPLE_AFTER_BYTES ((size_t)8 << 20)
#define SAMPLE_AFTER_NS 5000000

static struct {
    uint64_t site_hashes[SITE_SLOTS]; /* a site's number is its slot plus one */
    size_t site_count;
    bool site_written[SITE_SLOTS];
    bool tag_written[INFERPOOL_PRIVATE_MAX_TAGS];
    size_t grown, resident_at_last_peak;
    uint64_t sampled_at;
    Survey survey;
    CgroupRoom room;
    bool has_settings;
    uint64_t limit, high_water, prealloc, max_cached, release_after_ns;
} noted;

void notes_reset(void) {
    memset(&noted, 0, sizeof noted);
}

uint32_t note_site(const char *line, size_t length, bool of_mark) {
    uint64_t hash = hash_text(line, length, of_mark) | UINT64_C(1) << 63; /* 0 is a free slot */
    uint32_t slot = hash % SITE_SLOTS;
    while (noted.site_hashes[slot] && noted.site_hashes[slot] != hash)
        slot = (slot + 1) % SITE_SLOTS;
    if (!noted.site_hashes[slot]) {
        if (noted.site_count >= SITE_SLOTS - SITE_SLOTS / 4)
            return 0;
        noted.site_hashes[slot] = hash;
        noted.site_count++;
    }
    if (!noted.site_written[slot])
        log_append_text(RECORD_SITE, (slot + 1) << 8, of_mark, line, length);
    noted.site_written[slot] = true;
    return slot + 1;
}

void note_tag(inferpool_tag tag) {
    if (tag >= INFERPOOL_PRIVATE_MAX_TAGS || noted.tag_written[tag])
        return;
    noted.tag_written[tag] = true;
    const char *name = inferpool_tag_name(tag);
    if (name)
        log_append_text(RECORD_TAG, tag, 0, name, strlen(name));
}

/* The number after `key` in a file of /proc, or 0. */
static uint64_t read_number(const char *path, const char *key) {
    char text[2048];
    const char *found = os_read_file(path, text, sizeof text) ? strstr(text, key) : NULL;
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

void note_sample(const TraceSource *source) {
    /* The pool is read before and after the process, or what it releases in between would seem to
     * lie outside it. */
    size_t resident = source->held_bytes(source->pool);
    ProcessMemory process = process_memory();
    resident = larger(resident, source->held_bytes(source->pool));
    uint64_t of_files = smaller((process.resident - process.anonymous) >> 10, UINT32_MAX);
    log_append(RECORD_SAMPLE, (uint32_t)of_files, resident, process.resident);
    noted.sampled_at = log_time();
    if (log_is_ring())
        history_see_sample(source->live_bytes(source->pool), resident, process);
}

void note_survey(const Survey *survey) {
    uint64_t pairs[sizeof *survey / (2 * sizeof(uint64_t))][2];
    memcpy(pairs, survey, sizeof pairs);
    for (uint32_t part = 0; part < sizeof pairs / sizeof *pairs; part++)
        log_append(RECORD_SURVEY, part, pairs[part][0], pairs[part][1]);
    noted.survey = *survey;
}

void note_room(CgroupRoom room) {
    log_append(RECORD_ROOM, 0, room.limit, room.working_set);
    noted.room = room;
}

void note_possible_peak(const TraceSource *source) {
    /* A pool that only reuses its pages sets no new peak, so the timer's samples will do. */
    size_t resident = source->held_bytes(source->pool);
    if (resident == noted.resident_at_last_peak)
        return;
    if (noted.grown >= SAMPLE_AFTER_BYTES ||
        (noted.grown && log_time() - noted.sampled_at >= SAMPLE_AFTER_NS)) {
        note_sample(source);
        noted.grown = 0;
        noted.resident_at_last_peak = resident;
    }
}

void note_sample_if_stale(const TraceSource *source) {
    if (log_time() - noted.sampled_at >= SAMPLE_AFTER_NS)
        note_sample(source);
}

void note_growth(size_t bytes) {
    noted.grown += bytes;
}

static void write_setting(const char *name, uint64_t value) {
    char text[64];
    int length = snprintf(text, sizeof text, "%s=%" PRIu64, name, value);
    log_append_text(RECORD_SETTING, 0, 0, text, (size_t)length);
}

static void write_settings(void) {
    write_setting("prealloc_bytes", noted.prealloc);
    write_setting("max_cached_bytes", noted.max_cached);
    write_setting("release_after_ns", noted.release_after_ns);
}

static void note_limit(uint64_t limit) {
    uint64_t high_water = read_number("/proc/self/status", "VmHWM:") << 10;
    if (limit != noted.limit || high_water != noted.high_water)
        log_append(RECORD_BOUNDS, 0, limit, high_water);
    noted.limit = limit;
    noted.high_water = high_water;
}

void note_high_water(void) {
    note_limit(noted.limit);
}

void note_bounds(const TraceSource *source) {
    TraceBounds now = source->bounds(source->pool);
    bool is_same = noted.has_settings && now.prealloc == noted.prealloc &&
                   now.max_cached == noted.max_cached &&
                   now.release_after_ns == noted.release_after_ns;
    noted.has_settings = true;
    noted.prealloc = now.prealloc;
    noted.max_cached = now.max_cached;
    noted.release_after_ns = now.release_after_ns;
    if (!is_same)
        write_settings();
    note_limit(now.limit);
}

void notes_repeat(void) {
    memset(noted.site_written, 0, sizeof noted.site_written);
    memset(noted.tag_written, 0, sizeof noted.tag_written);
    if (noted.survey.process)
        note_survey(&noted.survey);
    if (noted.room.limit)
        note_room(noted.room);
    if (!noted.has_settings)
        return;
    write_settings();
    log_append(RECORD_BOUNDS, 0, noted.limit, noted.high_water);
}
