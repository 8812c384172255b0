#include "base/checkers.h"

#if __has_include(<valgrind/valgrind.h>)
#include <valgrind/helgrind.h>
#include <valgrind/valgrind.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MALLOCLIKE_BLOCK(block, size, red_zone, defined) ((void)0)
#define VALGRIND_FREELIKE_BLOCK(block, red_zone) ((void)0)
#define ANNOTATE_HAPPENS_AFTER(object) ((void)0)
#define ANNOTATE_HAPPENS_BEFORE(object) ((void)0)
#endif

/* Weak, so that the ordinary library serves a program that was built with the sanitizer. */
#pragma GCC visibility push(default)
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __tsan_acquire(void *object);
__attribute__((weak)) void __tsan_release(void *object);
#pragma GCC visibility pop

bool checker_present;

bool checkers_under_valgrind(void) {
    return RUNNING_ON_VALGRIND;
}

/* If the core itself is built with ThreadSanitizer, that sees the locks' atomics, and a hint would
 * hide a fault in them. */
static bool tells_tsan(void) {
#ifdef __SANITIZE_THREAD__
    return false;
#else
    return __tsan_acquire;
#endif
}

void checkers_detect(void) {
    checker_present = __asan_poison_memory_region || tells_tsan() || checkers_under_valgrind();
}

void checkers_forget(uintptr_t start, size_t size) {
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region((void *)start, size);
}

void checkers_mark(uintptr_t block, size_t capacity, bool live) {
    if (live) {
        checkers_forget(block, capacity);
        VALGRIND_MALLOCLIKE_BLOCK(block, capacity, 0, true);
        return;
    }
    if (__asan_poison_memory_region)
        __asan_poison_memory_region((void *)block, capacity);
    VALGRIND_FREELIKE_BLOCK(block, 0);
}

void checkers_mark_lock(void *lock, bool taken) {
    if (tells_tsan())
        (taken ? __tsan_acquire : __tsan_release)(lock);
    if (taken)
        ANNOTATE_HAPPENS_AFTER(lock);
    else
        ANNOTATE_HAPPENS_BEFORE(lock);
}
