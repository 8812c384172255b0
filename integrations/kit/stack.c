#include "stack.h"

#include <string.h>
#include <unwind.h>

typedef struct stack_walk {
    kit_judge *judge;
    void *state;
    kit_library library; /* of the latest frame, kept to save a look-up for the next */
    bool has_left_shim;
    kit_verdict verdict;
} stack_walk;

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *state) {
    stack_walk *walk = state;
    uintptr_t return_address = _Unwind_GetIP(context);
    if (!return_address) {
        return _URC_END_OF_STACK;
    }
    uintptr_t call = return_address - 1;
    if (!kit_library_holds(walk->library, call)) {
        walk->library = kit_library_at(call);
        walk->has_left_shim = true;
    }
    if (walk->has_left_shim) {
        kit_frame frame = {_Unwind_GetRegionStart(context), call, walk->library,
                           _Unwind_GetLanguageSpecificData(context)};
        walk->verdict = walk->judge(&frame, walk->state);
    }
    return walk->verdict == KIT_GO_ON ? _URC_NO_REASON : _URC_END_OF_STACK;
}

kit_verdict kit_walk_stack(kit_judge *judge, void *state) {
    stack_walk walk = {judge, state, kit_library_at((uintptr_t)visit), false, KIT_GO_ON};
    _Unwind_Backtrace(visit, &walk);
    return walk.verdict;
}

typedef struct caller_search {
    const char *part;
    int frames_left;
} caller_search;

static kit_verdict match_symbol(const kit_frame *frame, void *state) {
    caller_search *search = state;
    if (strstr(kit_symbol_at(frame->function), search->part)) {
        return KIT_YES;
    }
    return --search->frames_left > 0 ? KIT_GO_ON : KIT_NO;
}

bool kit_is_called_by(const char *part, int depth) {
    caller_search search = {part, depth};
    return kit_walk_stack(match_symbol, &search) == KIT_YES;
}

enum { SET_SIZE = sizeof(kit_addresses) / sizeof(uintptr_t) };

/* Returns the index of the address, or else of the first free entry, or SET_SIZE if the set is
 * full. */
static size_t index_for(const kit_addresses *set, uintptr_t address, bool *is_held) {
    for (size_t i = 0; i < SET_SIZE; i++) {
        uintptr_t entry = __atomic_load_n(&set->at[i], __ATOMIC_RELAXED);
        if (!entry || entry == address) {
            *is_held = entry != 0;
            return i;
        }
    }
    *is_held = false;
    return SET_SIZE;
}

bool kit_addresses_add(kit_addresses *set, uintptr_t address) {
    bool is_held = false;
    size_t index = index_for(set, address, &is_held);
    if (index < SET_SIZE) {
        __atomic_store_n(&set->at[index], address, __ATOMIC_RELAXED);
    }
    return index < SET_SIZE;
}

bool kit_addresses_hold(const kit_addresses *set, uintptr_t address) {
    bool is_held = false;
    index_for(set, address, &is_held);
    return is_held;
}
