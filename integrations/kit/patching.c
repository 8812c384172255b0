#include "patching.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct redirection {
    const struct link_map *library;
    const char *symbol;
    void *original;
    void *replacement;
    size_t entries_done;
} redirection;

static uintptr_t dynamic_value(const struct link_map *library, Elf64_Sxword tag) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

/* Some loaders turn the dynamic section's offsets into addresses and some leave them. */
static const void *dynamic_table(const struct link_map *library, Elf64_Sxword tag) {
    uintptr_t value = dynamic_value(library, tag);
    return (const void *)(value < library->l_addr ? library->l_addr + value : value);
}

static uintptr_t page_of(uintptr_t address) {
    return address & -(uintptr_t)getpagesize();
}

/* Stops dl_iterate_phdr with 1 if the loader made `page` read-only after relocating it. */
static int protects_page(struct dl_phdr_info *object, size_t size, void *page) {
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO && page_of(start) <= (uintptr_t)page &&
            (uintptr_t)page < page_of(start + segment->p_memsz)) {
            return 1;
        }
    }
    return 0;
}

bool kit_write_slot(void **slot, void *value) {
    void *page = (void *)page_of((uintptr_t)slot);
    bool read_only = dl_iterate_phdr(protects_page, page);
    if (read_only && mprotect(page, (size_t)getpagesize(), PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    __atomic_store_n(slot, value, __ATOMIC_SEQ_CST); /* other threads may be calling through it */
    if (read_only) {
        mprotect(page, (size_t)getpagesize(), PROT_READ);
    }
    return true;
}

static bool fills_import_entry(const Elf64_Rela *relocation) {
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
#ifdef __aarch64__
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#endif
}

static const char *redirect_table(redirection *job, Elf64_Sxword table_tag, Elf64_Sxword size_tag) {
    const Elf64_Sym *symbols = dynamic_table(job->library, DT_SYMTAB);
    const char *names = dynamic_table(job->library, DT_STRTAB);
    const Elf64_Rela *relocations = dynamic_table(job->library, table_tag);
    size_t count = dynamic_value(job->library, size_tag) / sizeof *relocations;
    for (const Elf64_Rela *next = relocations; next < relocations + count; next++) {
        if (!fills_import_entry(next) ||
            strcmp(names + symbols[ELF64_R_SYM(next->r_info)].st_name, job->symbol) != 0) {
            continue;
        }
        void **entry = (void **)(job->library->l_addr + next->r_offset);
        if (*entry != job->original && *entry != job->replacement) {
            return "another library has taken its place";
        }
        if (!kit_write_slot(entry, job->replacement)) {
            return "its table entry cannot be made writable";
        }
        job->entries_done++;
    }
    return NULL;
}

const char *kit_redirect_import(void *library, const char *symbol, void *original,
                                void *replacement) {
    redirection job = {.symbol = symbol, .original = original, .replacement = replacement};
    if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&job.library) != 0) {
        return "the loader does not know its library";
    }
    const char *problem = redirect_table(&job, DT_RELA, DT_RELASZ);
    if (!problem) {
        problem = redirect_table(&job, DT_JMPREL, DT_PLTRELSZ);
    }
    return problem || job.entries_done ? problem : "this build binds it at link time";
}
