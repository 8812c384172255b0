/* The calls used here are outside the limited API, so they are looked up by name. */
#include "python_arenas.h"

#include "inferpool_trace.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct ArenaAllocator {
    void *context;
    void *(*allocate)(void *context, size_t size);
    void (*free)(void *context, void *arena, size_t size);
} ArenaAllocator;

static ArenaAllocator original;

static void *allocate_arena(void *context, size_t size) {
    void *arena = original.allocate(context, size);
    if (arena)
        inferpool_private_trace_count_python((int64_t)size);
    return arena;
}

static void free_arena(void *context, void *arena, size_t size) {
    original.free(context, arena, size);
    inferpool_private_trace_count_python(-(int64_t)size);
}

/* Python's statistics have a line such as "3 arenas * 1048576 bytes/arena". */
static int64_t bytes_in_earlier_arenas(void) {
    static const char times[] = " arenas * ";
    int (*print_statistics)(FILE *) = dlsym(RTLD_DEFAULT, "_PyObject_DebugMallocStats");
    char text[16384] = "";
    FILE *stream = print_statistics ? fmemopen(text, sizeof text - 1, "w") : NULL;
    if (!stream)
        return 0;
    print_statistics(stream);
    (void)fclose(stream);
    char *middle = strstr(text, times);
    const char *line = middle ? memrchr(text, '\n', (size_t)(middle - text)) : NULL;
    return line ? strtoll(line, NULL, 10) * strtoll(middle + strlen(times), NULL, 10) : 0;
}

void python_arenas_count(void) {
    void (*get)(ArenaAllocator *) = dlsym(RTLD_DEFAULT, "PyObject_GetArenaAllocator");
    void (*set)(ArenaAllocator *) = dlsym(RTLD_DEFAULT, "PyObject_SetArenaAllocator");
    if (original.allocate || !get || !set)
        return;
    inferpool_private_trace_count_python(bytes_in_earlier_arenas());
    get(&original);
    set(&(ArenaAllocator){original.context, allocate_arena, free_arena});
}
