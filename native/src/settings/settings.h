/* A pool's settings: built-in defaults, then INFERPOOL_* variables, then arguments. */
#ifndef SETTINGS_SETTINGS_H
#define SETTINGS_SETTINGS_H

#include "inferpool_private.h"
#include "settings/units.h"

#define UNBOUNDED UINT64_MAX
#define SETTING_COUNT INFERPOOL_PRIVATE_SETTING_COUNT

typedef struct Settings {
    uint64_t limit; /* or UNBOUNDED */
    bool limit_auto;
    uint64_t shared_limit; /* or UNBOUNDED */
    uint64_t memory;       /* or UNBOUNDED */
    /* For each of those three that is a percentage, that as a fraction. Otherwise 0. */
    double limit_share, shared_limit_share, memory_share;
    char group[65];   /* or "" */
    uint64_t wait_ns; /* or UNBOUNDED */

    /* An absolute path, or "". */
    char spill[sizeof((inferpool_private_setting){0}.value)];
    uint64_t spill_limit; /* or UNBOUNDED */

    uint64_t prealloc;
    uint64_t max_cached;       /* or UNBOUNDED */
    uint64_t release_after_ns; /* or UNBOUNDED */
    double oversize;           /* 0: the largest seen so far */
    bool always_huge;          /* if `huge_pages` */
    bool huge_pages, move_pages, debug, verbose;
    char trace[sizeof((inferpool_private_setting){0}.value)];
    uint64_t trace_limit;
    uint64_t trace_ring; /* 0 unless it is a flight recording */
    inferpool_private_setting given[SETTING_COUNT];
    MemoryReader available_memory;
} Settings;

/* `pairs` is as for inferpool_create. On failure `settings` is left half filled. */
inferpool_status settings_load(Settings *settings, const char *const *pairs,
                               MemoryReader available_memory);
inferpool_status settings_change(Settings *settings, const char *const *pairs);
/* Whether `pairs` gives the setting a value. */
bool settings_given(const char *const *pairs, const char *name);
/* `label` names the value in the error message. */
inferpool_status settings_parse_size(const char *label, const char *text,
                                     MemoryReader available_memory, uint64_t *bytes);

#endif
