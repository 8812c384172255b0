/* libFuzzer target: the first byte picks a setting, and the rest is its value. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"limit",    "prealloc",   "max_cached", "release_after",
                                        "oversize", "huge_pages", "trace",      "debug"};
    if (size == 0)
        return 0;
    char *value = strndup((const char *)data + 1, size - 1);
    const char *const pairs[] = {data[0] < 8 ? names[data[0]] : value, value, NULL};
    inferpool_status status = inferpool_private_validate(pairs);
    EXPECT(status == INFERPOOL_OK ||
           (status == INFERPOOL_ERROR_CONFIG && !strchr(inferpool_last_error(), '\n')));
    free(value);
    return 0;
}
