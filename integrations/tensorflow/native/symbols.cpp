#include "symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "kit/libraries.h"

void unknown_layout(const std::string &detail) {
    throw std::runtime_error("the layout of this TensorFlow is unknown (" + detail + ")");
}

std::vector<void *> definitions(const char *name) {
    std::vector<void *> found;
    for (const char *soname : {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2"}) {
        void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
        if (!library)
            unknown_layout(std::string(soname) + " is not loaded");
        void *address = dlsym(library, name);
        if (address && (found.empty() || found[0] != address))
            found.push_back(address);
    }
    return found;
}

void *symbol(const char *name) {
    std::vector<void *> found = definitions(name);
    if (found.empty())
        unknown_layout(std::string("no symbol ") + name);
    return found[0];
}

VirtualTable::VirtualTable(void *address) : first(static_cast<Slot *>(address)) {
    Dl_info info;
    void *entry = nullptr;
    if (!dladdr1(address, &info, &entry, RTLD_DL_SYMENT) || !entry)
        unknown_layout("a virtual table has no size");
    size = static_cast<ElfW(Sym) *>(entry)->st_size / sizeof(Slot);
}

std::vector<size_t> VirtualTable::indices_of(const char *method) const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < size; index++)
        if (std::strcmp(kit_symbol_at(reinterpret_cast<uintptr_t>(first[index])), method) == 0)
            indices.push_back(index);
    return indices;
}

size_t VirtualTable::index_of(const char *method) const {
    std::vector<size_t> indices = indices_of(method);
    if (indices.size() != 1)
        unknown_layout(std::string("no virtual method ") + method);
    return indices[0];
}
