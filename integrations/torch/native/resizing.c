#include "resizing.h"

#include "kit/patching.h"
#include "kit/stack.h"

#include <dlfcn.h>
#include <string.h>

#define GROW_STORAGE "_ZN2at6native16resize_bytes_cpuEPN3c1011StorageImplEm"

/* Older versions have an optional type of their own. */
static const struct spelling {
    const char *resize, *set_shape;
} spellings[] = {
    {"_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE",
     "_ZN3c1010TensorImpl21set_sizes_and_stridesENS_8ArrayRefINS_6SymIntEEES3_St8optionalIS2_E"},
    {"_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEENS4_8optionalINS4_12MemoryFormatEEE",
     "_ZN3c1010TensorImpl21set_sizes_and_stridesENS_8ArrayRefINS_6SymIntEEES3_NS_8optionalIS2_EE"},
};

/* The C++ types as they are passed. A SymInt that is no symbol is a plain integer. */
typedef struct tensor {
    void *impl;
} tensor;
typedef struct integers {
    const int64_t *at;
    size_t count;
} integers;
typedef struct optional_offset {
    int64_t words[2]; /* all zero when absent */
} optional_offset;

static struct {
    const tensor *(*resize)(const tensor *self, integers sizes, uint16_t memory_format);
    integers (*sizes)(const void *impl);
    integers (*strides)(const void *impl);
    void (*set_shape)(void *impl, integers sizes, integers strides, optional_offset *offset);
    void *grow_storage;
} torch;

enum { MOST_DIMENSIONS = 16, FRAMES_WITHIN_RESIZE = 4 };

typedef struct old_shape {
    void *impl; /* NULL once the resize has succeeded */
    size_t rank;
    int64_t sizes[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
} old_shape;

static void restore_unless_done(old_shape *old) {
    if (old->impl) {
        optional_offset unchanged = {{0}};
        torch.set_shape(old->impl, (integers){old->sizes, old->rank},
                        (integers){old->strides, old->rank}, &unchanged);
    }
}

/* Out of line, since its frame is what shows that a resize is guarded. */
__attribute__((noinline)) static const tensor *
resize_or_restore(const tensor *self, integers sizes, uint16_t memory_format, integers old_sizes) {
    integers old_strides = torch.strides(self->impl);
    __attribute__((cleanup(restore_unless_done))) old_shape old;
    old.impl = self->impl;
    old.rank = old_sizes.count;
    memcpy(old.sizes, old_sizes.at, old.rank * sizeof(int64_t));
    memcpy(old.strides, old_strides.at, old.rank * sizeof(int64_t));
    const tensor *resized = torch.resize(self, sizes, memory_format);
    old.impl = NULL;
    return resized;
}

static const tensor *guarded_resize(const tensor *self, integers sizes, uint16_t memory_format) {
    integers old_sizes = torch.sizes(self->impl);
    return old_sizes.count <= MOST_DIMENSIONS
               ? resize_or_restore(self, sizes, memory_format, old_sizes)
               : torch.resize(self, sizes, memory_format);
}

void resizing_guard(void *c10) {
    void *library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
    if (!library || torch.grow_storage) {
        return;
    }
    torch.grow_storage = dlsym(library, GROW_STORAGE);
    *(void **)&torch.sizes = dlsym(c10, "_ZNK3c1010TensorImpl12sizes_customEv");
    *(void **)&torch.strides = dlsym(c10, "_ZNK3c1010TensorImpl14strides_customEv");
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        *(void **)&torch.resize = dlsym(library, spellings[i].resize);
        *(void **)&torch.set_shape = dlsym(c10, spellings[i].set_shape);
        if (torch.resize && torch.set_shape && torch.sizes && torch.strides) {
            kit_redirect_import(library, spellings[i].resize, (void *)torch.resize,
                                (void *)guarded_resize);
            return;
        }
    }
}

/* Says yes to a storage that grows neither under the guard nor by Python's `storage.resize_`. */
static kit_verdict find_unguarded_growth(const kit_frame *frame, void *state) {
    int *frames_past_growth = state;
    if (*frames_past_growth == 0) {
        *frames_past_growth = frame->function == (uintptr_t)torch.grow_storage;
        return KIT_GO_ON;
    }
    if (frame->function == (uintptr_t)resize_or_restore ||
        (*frames_past_growth == 1 && kit_library_is_named(frame->library, "libtorch_python"))) {
        return KIT_NO;
    }
    return ++*frames_past_growth > FRAMES_WITHIN_RESIZE ? KIT_YES : KIT_GO_ON;
}

bool resizing_is_unguarded(void) {
    int frames_past_growth = 0;
    return kit_walk_stack(find_unguarded_growth, &frames_past_growth) == KIT_YES;
}
