#include "libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

typedef struct library_search {
    uintptr_t address;
    kit_library found;
} library_search;

static int match_library(struct dl_phdr_info *object, size_t size, void *state) {
    (void)size;
    library_search *search = state;
    kit_library library = {object->dlpi_name, UINTPTR_MAX, 0};
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD) { /* these ascend by address */
            uintptr_t start = object->dlpi_addr + segment->p_vaddr;
            library.start = start < library.start ? start : library.start;
            library.end = start + segment->p_memsz;
        }
    }
    if (!kit_library_holds(library, search->address)) {
        return 0;
    }
    search->found = library;
    return 1;
}

/* dladdr is not used, since it searches the symbols too and waits for any dlopen under way. */
kit_library kit_library_at(uintptr_t address) {
    library_search search = {.address = address};
    dl_iterate_phdr(match_library, &search);
    return search.found;
}

/* Weak, since a shim also loads into a program that has no interpreter. */
extern int Py_IsInitialized(void) __attribute__((weak, visibility("default")));

kit_library kit_interpreter(void) {
    return kit_library_at((uintptr_t)Py_IsInitialized);
}

bool kit_library_is_named(kit_library library, const char *prefix) {
    return library.path && strncmp(basename(library.path), prefix, strlen(prefix)) == 0;
}

/* dladdr scans up to half a million symbols each time, so its answers are kept. */
const char *kit_symbol_at(uintptr_t address) {
    enum { ANSWERS_KEPT = 127 };
    static _Thread_local struct answer {
        uintptr_t address;
        const char *name;
    } answers[ANSWERS_KEPT];
    struct answer *answer = &answers[address % ANSWERS_KEPT];
    if (answer->address != address || !answer->name) {
        Dl_info info;
        bool is_named = dladdr((void *)address, &info) && info.dli_sname;
        *answer = (struct answer){address, is_named ? info.dli_sname : ""};
    }
    return answer->name;
}
