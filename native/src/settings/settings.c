#include "settings/settings.h"

#include "base/bits.h"
#include "base/error.h"
#include "base/machine.h"
#include "settings/typos.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NO_BOUND "none unlimited off"
/* No process fits in less, so a smaller INFERPOOL_MEMORY has lost its unit. */
#define LEAST_MEMORY (UINT64_C(1) << 20)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@:"

static bool parse_bound(const Settings *settings, const char *text, uint64_t *bytes) {
    *bytes = UNBOUNDED;
    return is_one_of(text, NO_BOUND) || parse_size(text, settings->available_memory, bytes);
}

static uint64_t large_whole(void) {
    return UINT64_C(1) << 52;
}

static double share_in(const char *text) {
    uint64_t part;
    bool is_share = strchr(text, '%') && parse_size(text, large_whole, &part);
    return is_share ? (double)part / (double)large_whole() : 0;
}

/* `auto` follows the machine, while `on` fails where the feature is not available. */
static bool parse_feature(const char *text, bool available, bool *on) {
    *on = available;
    return is_one_of(text, "auto") || (parse_switch(text, on) && (available || !*on));
}

static bool read_limit(Settings *settings, const char *text) {
    settings->limit = UNBOUNDED;
    settings->limit_share = share_in(text);
    settings->limit_auto = is_one_of(text, "auto");
    /* 0 is rejected, since some people mean "no limit" by it and some "no memory". */
    return settings->limit_auto ||
           (parse_bound(settings, text, &settings->limit) && settings->limit > 0);
}

static bool read_shared_limit(Settings *settings, const char *text) {
    settings->shared_limit_share = share_in(text);
    return parse_bound(settings, text, &settings->shared_limit) && settings->shared_limit > 0;
}

static bool read_memory(Settings *settings, const char *text) {
    settings->memory_share = share_in(text);
    return parse_bound(settings, text, &settings->memory) && settings->memory >= LEAST_MEMORY;
}

/* The group's name becomes part of the ledger's file name, so only a few characters are allowed. */
static bool read_group(Settings *settings, const char *text) {
    const char *name = is_one_of(text, "none") ? "" : text;
    size_t length = strlen(name);
    if (length >= sizeof settings->group || strspn(name, NAME_CHARACTERS) != length)
        return false;
    memcpy(settings->group, name, length + 1);
    return true;
}

static bool read_wait(Settings *settings, const char *text) {
    settings->wait_ns = is_one_of(text, "off") ? 0 : UNBOUNDED;
    return is_one_of(text, "off forever inf") || parse_duration(text, &settings->wait_ns);
}

/* Splitting is the Python package's, which reads this as text. */
static bool read_split(Settings *settings, const char *text) {
    bool on;
    uint64_t bytes;
    if (parse_switch(text, &on))
        return !on;
    return is_one_of(text, "auto none") ||
           (parse_size(text, settings->available_memory, &bytes) && bytes > 0);
}

/* The path is made absolute, since the program may change its folder later. */
static bool read_spill(Settings *settings, const char *text) {
    char *path = settings->spill;
    size_t size = sizeof settings->spill;
    bool on = false;
    *path = '\0';
    if (parse_switch(text, &on) || is_one_of(text, "none"))
        return !on;
    const char *home = strncmp(text, "~/", 2) == 0 ? secure_getenv("HOME") : NULL;
    if (home)
        (void)snprintf(path, size, "%s", home);
    else if (*text != '/' && !getcwd(path, size))
        return false;
    size_t used = strlen(path);
    return (size_t)snprintf(path + used, size - used, "%s%s", used ? "/" : "",
                            home ? text + 2 : text) < size - used;
}

/* A percentage is rejected: it would be a share of memory, and this is room on a disk. */
static bool parse_disk_bound(const Settings *settings, const char *text, uint64_t *bytes) {
    return !strchr(text, '%') && parse_bound(settings, text, bytes) && *bytes > 0;
}

static bool read_spill_limit(Settings *settings, const char *text) {
    return parse_disk_bound(settings, text, &settings->spill_limit);
}

static bool read_prealloc(Settings *settings, const char *text) {
    settings->prealloc = 0;
    return is_one_of(text, "none off") ||
           parse_size(text, settings->available_memory, &settings->prealloc);
}

static bool read_max_cached(Settings *settings, const char *text) {
    return !is_one_of(text, "off") && parse_bound(settings, text, &settings->max_cached);
}

static bool read_release_after(Settings *settings, const char *text) {
    settings->release_after_ns = UNBOUNDED;
    return is_one_of(text, "never inf") || parse_duration(text, &settings->release_after_ns);
}

static bool read_oversize(Settings *settings, const char *text) {
    settings->oversize = 0;
    return is_one_of(text, "largest") ||
           (parse_factor(text, &settings->oversize) && settings->oversize >= 1);
}

static bool read_huge_pages(Settings *settings, const char *text) {
    /* Where the kernel gives every program huge pages, sparse blocks have them anyway. */
    settings->always_huge = !is_one_of(text, "auto") || machine.huge_pages_always;
    return parse_feature(text, machine.huge_pages, &settings->huge_pages);
}

static bool read_move_pages(Settings *settings, const char *text) {
    return parse_feature(text, machine.page_moves, &settings->move_pages);
}

static bool read_trace(Settings *settings, const char *text) {
    bool on;
    bool is_switch = parse_switch(text, &on);
    bool off = is_switch ? !on : is_one_of(text, "none");
    (void)snprintf(settings->trace, sizeof settings->trace, "%s", off ? "" : text);
    return off || !is_switch;
}

static bool read_trace_limit(Settings *settings, const char *text) {
    return parse_bound(settings, text, &settings->trace_limit) && settings->trace_limit > 0;
}

static bool read_trace_ring(Settings *settings, const char *text) {
    settings->trace_ring = 0;
    return is_one_of(text, "none off 0") ||
           (parse_size(text, settings->available_memory, &settings->trace_ring) &&
            settings->trace_ring >= (1 << 20));
}

/* The weight store is the Python package's, which reads these two as text. */
static bool read_share_weights(Settings *settings, const char *text) {
    (void)settings;
    return !is_one_of(text, "auto");
}

static bool read_weights_limit(Settings *settings, const char *text) {
    uint64_t bytes;
    return parse_disk_bound(settings, text, &bytes);
}

static bool read_debug(Settings *settings, const char *text) {
    return parse_switch(text, &settings->debug);
}

static bool read_verbose(Settings *settings, const char *text) {
    return parse_switch(text, &settings->verbose);
}

typedef struct Setting {
    const char *name, *variable, *fallback;
    bool (*read)(Settings *settings, const char *text);
    const char *forms;
} Setting;

static const Setting table[SETTING_COUNT] = {
    {"memory", "INFERPOOL_MEMORY", "none", read_memory,
     "a size with its unit, such as 2GiB, 1500MB or 90% (1MiB or more), or none"},
    {"limit", "INFERPOOL_LIMIT", "none", read_limit, SIZE_FORMS " (above 0), auto or none"},
    {"shared_limit", "INFERPOOL_SHARED_LIMIT", "none", read_shared_limit,
     SIZE_FORMS " (above 0), or none"},
    {"group", "INFERPOOL_GROUP", "none", read_group,
     "a name of up to 64 letters, digits and the signs . _ - @ :, or none"},
    {"wait", "INFERPOOL_WAIT", "30s", read_wait, "a time such as 30s or 500ms, 0 or forever"},
    {"split", "INFERPOOL_SPLIT", "auto", read_split, SIZE_FORMS " (above 0), auto or off"},
    {"spill", "INFERPOOL_SPILL", "off", read_spill, "a folder on a disk, or off"},
    {"spill_limit", "INFERPOOL_SPILL_LIMIT", "8GiB", read_spill_limit,
     "a size such as 8GiB (above 0), or none"},
    {"prealloc", "INFERPOOL_PREALLOC", "0", read_prealloc, SIZE_FORMS},
    {"max_cached", "INFERPOOL_MAX_CACHED", "none", read_max_cached, SIZE_FORMS ", 0 or none"},
    {"release_after", "INFERPOOL_RELEASE_AFTER", "2s", read_release_after,
     "a time such as 2s or 500ms, 0 or never"},
    {"oversize", "INFERPOOL_OVERSIZE", "1", read_oversize,
     "a factor of 1 or more such as 1.5, or largest"},
    {"huge_pages", "INFERPOOL_HUGE_PAGES", "auto", read_huge_pages,
     "auto, off, or on where the kernel offers transparent huge pages"},
    {"move_pages", "INFERPOOL_MOVE_PAGES", "auto", read_move_pages,
     "auto, off, or on where the kernel can move pages (Linux 5.7 and later)"},
    {"trace", "INFERPOOL_TRACE", "none", read_trace, "a path such as run.ipool, or none"},
    {"trace_limit", "INFERPOOL_TRACE_LIMIT", "1GiB", read_trace_limit,
     SIZE_FORMS " (above 0), or none"},
    {"trace_ring", "INFERPOOL_TRACE_RING", "none", read_trace_ring,
     "a size such as 16MiB (1MiB or more), or none"},
    {"share_weights", "INFERPOOL_SHARE_WEIGHTS", "off", read_share_weights, "on, off or a folder"},
    {"weights_limit", "INFERPOOL_WEIGHTS_LIMIT", "20GiB", read_weights_limit,
     "a size such as 20GiB (above 0), or none"},
    {"debug", "INFERPOOL_DEBUG", "off", read_debug, "on or off"},
    {"verbose", "INFERPOOL_VERBOSE", "off", read_verbose, "on or off"},
};

static bool is_unset(const char *text) {
    char first[2];
    return !text || (tidy(text, first, sizeof first) && !*first);
}

static inferpool_status reject(const char *label, const char *text, const char *forms) {
    return fail(INFERPOOL_ERROR_CONFIG, "%s='%.200s' cannot be used: give %s", label, text, forms);
}

static inferpool_status assign(Settings *settings, size_t index, const char *text,
                               const char *source) {
    const Setting *entry = &table[index];
    inferpool_private_setting *given = &settings->given[index];
    const char *label = strcmp(source, "environment") == 0 ? entry->variable : entry->name;
    if (!tidy(text, given->value, sizeof given->value))
        return reject(label, text, "a value of under 512 bytes");
    if (is_one_of(given->value, "default"))
        (void)snprintf(given->value, sizeof given->value, "%s", entry->fallback);
    if (!entry->read(settings, given->value))
        return reject(label, text, entry->forms);
    (void)snprintf(given->name, sizeof given->name, "%s", entry->name);
    (void)snprintf(given->source, sizeof given->source, "%s", source);
    return INFERPOOL_OK;
}

static inferpool_status assign_argument(Settings *settings, const char *name, const char *text) {
    char names[256] = "";
    for (size_t index = 0, used = 0; index < SETTING_COUNT; index++) {
        if (strcmp(name, table[index].name) == 0)
            return is_unset(text) ? INFERPOOL_OK : assign(settings, index, text, "argument");
        used += (size_t)snprintf(names + used, sizeof names - used, " %s", table[index].name);
    }
    return fail(INFERPOOL_ERROR_CONFIG, "'%.100s' is no setting; these are:%s", name, names);
}

static inferpool_status check_prealloc(const Settings *settings) {
    if (!settings->prealloc)
        return INFERPOOL_OK;
    if (settings->prealloc > settings->shared_limit)
        return fail(INFERPOOL_ERROR_CONFIG,
                    "INFERPOOL_PREALLOC (%s) is above INFERPOOL_SHARED_LIMIT (%s)",
                    format_size(settings->prealloc).text, format_size(settings->shared_limit).text);
    uint64_t memory = smaller(settings->available_memory(), settings->memory);
    if (settings->prealloc <= smaller(settings->limit, memory))
        return INFERPOOL_OK;
    return fail(INFERPOOL_ERROR_CONFIG, "INFERPOOL_PREALLOC (%s) is above %s (%s)",
                format_size(settings->prealloc).text,
                settings->limit < memory ? "INFERPOOL_LIMIT" : "the memory that this process has",
                format_size(smaller(settings->limit, memory)).text);
}

bool settings_given(const char *const *pairs, const char *name) {
    for (; pairs && pairs[0] && pairs[1]; pairs += 2)
        if (strcmp(pairs[0], name) == 0 && !is_unset(pairs[1]))
            return true;
    return false;
}

inferpool_status settings_change(Settings *settings, const char *const *pairs) {
    for (; pairs && pairs[0]; pairs += 2) {
        if (!pairs[1])
            return fail(INFERPOOL_ERROR_CONFIG, "the setting '%.100s' has no value", pairs[0]);
        TRY(assign_argument(settings, pairs[0], pairs[1]));
    }
    return check_prealloc(settings);
}

static void warn_of_typos_once(void) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&warned))
        return;
    /* The Python package reads the first two. */
    const char *known[SETTING_COUNT + 3] = {"INFERPOOL_ENABLE", "INFERPOOL_ONEDNN_LIBRARY"};
    for (size_t index = 0; index < SETTING_COUNT; index++)
        known[index + 2] = table[index].variable;
    warn_of_typos(known);
}

inferpool_status settings_load(Settings *settings, const char *const *pairs,
                               MemoryReader available_memory) {
    machine_probe();
    warn_of_typos_once();
    *settings = (Settings){.available_memory = available_memory};
    for (size_t index = 0; index < SETTING_COUNT; index++) {
        /* A set-user-ID program must not be told where to write a trace. */
        const char *text = secure_getenv(table[index].variable);
        if (is_unset(text) || settings_given(pairs, table[index].name))
            TRY(assign(settings, index, table[index].fallback, "default"));
        else
            TRY(assign(settings, index, text, "environment"));
    }
    return settings_change(settings, pairs);
}

inferpool_status settings_parse_size(const char *label, const char *text,
                                     MemoryReader available_memory, uint64_t *bytes) {
    char tidied[128];
    bool understood =
        tidy(text, tidied, sizeof tidied) && parse_size(tidied, available_memory, bytes);
    return understood ? INFERPOOL_OK : reject(label, text, SIZE_FORMS);
}

bool inferpool_private_parse_switch(const char *text, bool *on) {
    return parse_switch(text, on);
}

void inferpool_private_tidy(const char *text, char *tidied, size_t size) {
    tidy(text, tidied, size);
}
