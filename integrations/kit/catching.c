/* Reads the tables that GCC and Clang emit for the C++ runtime. A function's table lists ranges of
 * its code; each range has a chain of actions, and an action with a positive filter is a catch. */
#include "catching.h"

#include "stack.h"

enum { ENCODING_LEB128 = 0x01, ENCODING_OMITTED = 0xff };

static uintptr_t read_leb128(const uint8_t **cursor, bool is_signed) {
    uintptr_t value = 0;
    unsigned shift = 0;
    uint8_t byte = 0;
    do {
        byte = *(*cursor)++;
        value |= (uintptr_t)(byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80);
    return is_signed && (byte & 0x40) ? value | UINTPTR_MAX << shift : value;
}

static kit_verdict judge_actions(const uint8_t *action) {
    for (;;) {
        intptr_t filter = (intptr_t)read_leb128(&action, true);
        if (filter != 0) {
            return filter > 0 ? KIT_YES : KIT_NO; /* a negative one is a `throw()` */
        }
        const uint8_t *link = action;
        intptr_t distance = (intptr_t)read_leb128(&action, true);
        if (distance == 0) {
            return KIT_GO_ON;
        }
        action = link + distance;
    }
}

static kit_verdict judge_table(const uint8_t *cursor, uintptr_t call_offset) {
    if (*cursor++ != ENCODING_OMITTED) { /* a base for landing pads, which neither compiler sets */
        return KIT_NO;
    }
    if (*cursor++ != ENCODING_OMITTED) {
        read_leb128(&cursor, false); /* where the caught types are */
    }
    if (*cursor++ != ENCODING_LEB128) {
        return KIT_NO;
    }
    uintptr_t ranges_bytes = read_leb128(&cursor, false);
    const uint8_t *actions = cursor + ranges_bytes;
    while (cursor < actions) {
        uintptr_t start = read_leb128(&cursor, false);
        uintptr_t length = read_leb128(&cursor, false);
        uintptr_t landing_pad = read_leb128(&cursor, false);
        uintptr_t action = read_leb128(&cursor, false);
        if (call_offset - start < length) {
            return landing_pad && action ? judge_actions(actions + action - 1) : KIT_GO_ON;
        }
    }
    return KIT_NO; /* a call in no range must not throw */
}

static bool is_openmp(kit_library library) {
    return kit_library_is_named(library, "libgomp") || kit_library_is_named(library, "libomp") ||
           kit_library_is_named(library, "libiomp");
}

typedef struct catch_search {
    kit_library interpreter;
    const kit_library *rethrower;
} catch_search;

static kit_verdict judge_frame(const kit_frame *frame, void *state) {
    const catch_search *search = state;
    if (is_openmp(frame->library) || kit_library_holds(search->interpreter, frame->call)) {
        return KIT_NO;
    }
    if (!frame->exception_table ||
        (search->rethrower && kit_library_holds(*search->rethrower, frame->call))) {
        return KIT_GO_ON;
    }
    return judge_table(frame->exception_table, frame->call - frame->function);
}

bool kit_throw_is_caught(const kit_library *rethrower) {
    catch_search search = {kit_interpreter(), rethrower};
    return kit_walk_stack(judge_frame, &search) == KIT_YES;
}
