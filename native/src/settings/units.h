/* Values as people type them. Each parser takes tidied text and says whether it understood. */
#ifndef SETTINGS_UNITS_H
#define SETTINGS_UNITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIZE_FORMS "a size such as 512MiB, 1.5G or 70%"

/* Copies `text` without the spaces and quotes around it. False if it does not fit. */
bool tidy(const char *text, char *tidied, size_t size);
/* Whether `text` is one of the space-separated, lower-case `words`, in any letter case. */
bool is_one_of(const char *text, const char *words);

/* How much memory the process has: what a size in percent is a share of. */
typedef uint64_t (*MemoryReader)(void);

bool parse_size(const char *text, MemoryReader available_memory, uint64_t *bytes);
bool parse_duration(const char *text, uint64_t *nanoseconds);
bool parse_factor(const char *text, double *factor);
bool parse_switch(const char *text, bool *on);

char to_lower(char c);

#endif
