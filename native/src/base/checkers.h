/* Tells AddressSanitizer and Valgrind which pool memory is live, when the process runs under one.
 * Calls are made under the lock that guards the block. Race detectors are told of the locks that
 * they cannot see, or they would take a block that changes hands for a race. */
#ifndef BASE_CHECKERS_H
#define BASE_CHECKERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern bool checker_present;

void checkers_detect(void);
bool checkers_under_valgrind(void);
__attribute__((noinline)) void checkers_mark(uintptr_t block, size_t capacity, bool live);
__attribute__((noinline)) void checkers_mark_lock(void *lock, bool taken);
/* Clears AddressSanitizer's poison from addresses that the pool gives up, or whoever maps them next
 * would inherit it. */
void checkers_forget(uintptr_t start, size_t size);

static inline void checkers_note(uintptr_t block, size_t capacity, bool live) {
    if (__builtin_expect(checker_present, false))
        checkers_mark(block, capacity, live);
}

static inline void checkers_note_lock(void *lock, bool taken) {
    if (__builtin_expect(checker_present, false))
        checkers_mark_lock(lock, taken);
}

#endif
