#include "settings/units.h"

#include "base/bits.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LARGEST_VALUE 0x1p62L

typedef struct Unit {
    const char *names;
    long double scale;
} Unit;

/* As in Kubernetes: Gi is binary and G is decimal. */
static const Unit size_units[] = {
    {"b byte bytes", 1}, {"k kb", 1e3L},      {"ki kib", 0x1p10L},
    {"m mb", 1e6L},      {"mi mib", 0x1p20L}, {"g gb", 1e9L},
    {"gi gib", 0x1p30L}, {"t tb", 1e12L},     {"ti tib", 0x1p40L},
};

static const Unit time_units[] = {
    {"s sec secs second seconds", 1e9L},
    {"ms msec millisecond milliseconds", 1e6L},
    {"m min mins minute minutes", 60e9L},
    {"h hr hour hours", 3600e9L},
};

/* With the no-break spaces, byte-order mark and curly quotes that pasted text brings. */
static const char *const spaces[] = {" ", "\t", "\r", "\n", "\u00a0", "\u202f", "\ufeff", NULL};
static const char *const quotes[] = {"\"", "'", "\u2018", "\u2019", "\u201c", "\u201d", NULL};

/* Not <ctype.h> or strtod, which follow the program's locale. */
char to_lower(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static size_t leading(const char *text, const char *const *marks) {
    for (; *marks; marks++)
        if (strncmp(text, *marks, strlen(*marks)) == 0)
            return strlen(*marks);
    return 0;
}

static size_t leading_padding(const char *text) {
    return leading(text, spaces) + leading(text, quotes);
}

bool tidy(const char *text, char *tidied, size_t size) {
    while (leading_padding(text))
        text += leading_padding(text);
    size_t length = 0;
    for (size_t at = 0; text[at];) {
        size_t padding = leading_padding(text + at);
        at += larger(padding, 1);
        length = padding ? length : at;
    }
    size_t copied = smaller(length, size - 1);
    memcpy(tidied, text, copied);
    tidied[copied] = '\0';
    return copied == length;
}

bool is_one_of(const char *text, const char *words) {
    while (*words) {
        size_t length = strcspn(words, " "), same = 0;
        while (same < length && to_lower(text[same]) == words[same])
            same++;
        if (same == length && !text[same])
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

/* Appends digits to `value`, allowing 1_000, and returns how many there were. */
static int take_digits(const char **text, long double *value) {
    int count = 0;
    for (; is_digit(**text); count++) {
        *value = *value * 10 + (**text - '0');
        *text += (*text)[1] == '_' && is_digit((*text)[2]) ? 2 : 1;
    }
    return count;
}

/* Helm writes large numbers as 1.073741824e+09. */
static long double take_exponent(const char **text) {
    if (to_lower(**text) != 'e')
        return 0;
    const char *rest = *text + 1;
    int sign = *rest == '-' ? -1 : 1;
    rest += *rest == '-' || *rest == '+';
    long double exponent = 0;
    if (take_digits(&rest, &exponent))
        *text = rest;
    return sign * exponent;
}

/* Reads a number and the spaces behind it, and returns what follows, or NULL. */
static const char *take_number(const char *text, long double *value) {
    *value = 0;
    int digits = take_digits(&text, value), decimals = 0;
    if (*text == '.') {
        text++;
        decimals = take_digits(&text, value);
    }
    long double exponent = take_exponent(&text) - decimals, scale = 1;
    if (digits + decimals == 0 || exponent > 64 || exponent < -64)
        return NULL;
    for (int step = (int)(exponent < 0 ? -exponent : exponent); step > 0; step--)
        scale *= 10;
    *value = exponent < 0 ? *value / scale : *value * scale;
    while (leading(text, spaces))
        text += leading(text, spaces);
    return text;
}

static bool to_whole(long double value, uint64_t *whole) {
    if (value >= LARGEST_VALUE)
        return false;
    *whole = (uint64_t)(2 * value + 1) / 2;
    return true;
}

/* A bare number has the first unit. */
static bool apply_unit(long double value, const char *name, const Unit *units, size_t count,
                       uint64_t *whole) {
    for (size_t i = 0; i < count; i++)
        if (!*name || is_one_of(name, units[i].names))
            return to_whole(value * units[i].scale, whole);
    return false;
}

bool parse_size(const char *text, MemoryReader available_memory, uint64_t *bytes) {
    long double value;
    const char *name = take_number(text, &value);
    if (!name)
        return false;
    if (strcmp(name, "%") == 0)
        return value <= 100 && to_whole(value * available_memory() / 100, bytes);
    /* "0.8" is a share or a size that lost its unit, and never a count of bytes. */
    return apply_unit(value, name, size_units, COUNT(size_units), bytes) &&
           (*name || value == (long double)*bytes);
}

bool parse_duration(const char *text, uint64_t *nanoseconds) {
    long double value;
    const char *name = take_number(text, &value);
    return name && apply_unit(value, name, time_units, COUNT(time_units), nanoseconds);
}

bool parse_factor(const char *text, double *factor) {
    long double value;
    const char *name = take_number(text, &value);
    *factor = value < LARGEST_VALUE ? (double)value : 0;
    return name && value < LARGEST_VALUE && (!*name || is_one_of(name, "x"));
}

bool parse_switch(const char *text, bool *on) {
    *on = is_one_of(text, "1 on true yes y enable enabled");
    return *on || is_one_of(text, "0 off false no n disable disabled");
}
