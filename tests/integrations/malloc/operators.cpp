// C++'s operators, which the standard library builds on malloc.
#include "cases.h"

#include <cstdint>
#include <new>
#include <vector>

namespace {
constexpr std::align_val_t WIDE{256};
constexpr size_t IMPOSSIBLE = size_t{1} << 60;
int handler_calls;
} // namespace

CASE(every_form_of_new) {
    for (size_t size : {LARGE / 2, LARGE, 3 * MIB}) {
        auto checked = [size](void *block, size_t alignment = 16) {
            EXPECT(is_in_place(block, size) && reinterpret_cast<uintptr_t>(block) % alignment == 0);
            return memset(block, 1, size);
        };
        operator delete(checked(operator new(size)));
        operator delete(checked(operator new(size, std::nothrow)), size);
        operator delete[](checked(operator new[](size)), size);
        operator delete(checked(operator new(size, WIDE), 256), size, WIDE);
        operator delete[](checked(operator new[](size, WIDE, std::nothrow), 256), WIDE);
        checked(std::vector<char>(size).data());
    }
    EXPECT(pooled_bytes() == 0);
}

CASE(a_failure_calls_the_handler_and_throws) {
    std::set_new_handler([] {
        handler_calls++;
        std::set_new_handler(nullptr);
    });
    bool thrown = false;
    try {
        operator delete(operator new(IMPOSSIBLE));
    } catch (const std::bad_alloc &) {
        thrown = true;
    }
    EXPECT(thrown && handler_calls == 1 && !operator new(IMPOSSIBLE, WIDE, std::nothrow));
}
