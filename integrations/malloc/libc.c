#include "libc.h"

#include "kit/libraries.h"

#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static kit_library libc, loader;
static struct dl_phdr_info image;

static int find_image(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    image.dlpi_addr = object->dlpi_addr;
    image.dlpi_phdr = object->dlpi_phdr;
    image.dlpi_phnum = object->dlpi_phnum;
    return object->dlpi_name == libc.path;
}

void libc_locate(void) {
    libc = kit_library_at((uintptr_t)gnu_get_libc_version);
    loader = kit_library_at(_r_debug.r_brk);
    dl_iterate_phdr(find_image, NULL);
}

bool libc_holds(const void *code) {
    return kit_library_holds(libc, (uintptr_t)code) || kit_library_holds(loader, (uintptr_t)code);
}

/* Returns libc's first program header of this kind that ends after `address`, or NULL. */
static const ElfW(Phdr) * segment(ElfW(Word) kind, uintptr_t address) {
    for (size_t i = 0; i < image.dlpi_phnum; i++) {
        const ElfW(Phdr) *each = &image.dlpi_phdr[i];
        if (each->p_type == kind && address < image.dlpi_addr + each->p_vaddr + each->p_memsz) {
            return each;
        }
    }
    return NULL;
}

static void *table(ElfW(Sxword) tag) {
    const ElfW(Dyn) *entry = (void *)(image.dlpi_addr + segment(PT_DYNAMIC, 0)->p_vaddr);
    while (entry->d_tag != tag && entry->d_tag != DT_NULL) {
        entry++;
    }
    return kit_library_holds(libc, entry->d_un.d_ptr) ? (void *)entry->d_un.d_ptr : NULL;
}

/* Finds one of libc's symbols as the loader does, through the GNU hash table. */
static ElfW(Sym) * symbol_named(const char *name) {
    const struct {
        uint32_t bucket_count, first_hashed, filter_words, filter_shift;
        ElfW(Addr) filter[];
    } *hashes = table(DT_GNU_HASH);
    ElfW(Sym) *symbols = table(DT_SYMTAB);
    const char *names = table(DT_STRTAB);
    if (!hashes || !symbols || !names) {
        return NULL;
    }
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) {
        hash = hash * 33 + (unsigned char)*letter;
    }
    const uint32_t *buckets = (const uint32_t *)&hashes->filter[hashes->filter_words];
    const uint32_t *chains = &buckets[hashes->bucket_count];
    for (uint32_t index = buckets[hash % hashes->bucket_count]; index; index++) {
        if (strcmp(names + symbols[index].st_name, name) == 0) {
            return &symbols[index];
        }
        if (chains[index - hashes->first_hashed] & 1) {
            break;
        }
    }
    return NULL;
}

void libc_redirect(const char *name, void *replacement) {
    ElfW(Sym) *symbol = symbol_named(name);
    if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) {
        return;
    }
    uintptr_t address = (uintptr_t)&symbol->st_value;
    ElfW(Word) flags = segment(PT_LOAD, address)->p_flags;
    int access = PROT_READ | (flags & PF_X ? PROT_EXEC : 0) | (flags & PF_W ? PROT_WRITE : 0);
    void *page = (void *)(address & -(uintptr_t)getpagesize());
    /* NOLINTBEGIN(clang-analyzer-security.MmapWriteExec): some builds keep code on that page */
    if (mprotect(page, 1, access | PROT_WRITE) == 0) {
        symbol->st_value = (uintptr_t)replacement - image.dlpi_addr;
        mprotect(page, 1, access);
    }
    /* NOLINTEND(clang-analyzer-security.MmapWriteExec) */
}
