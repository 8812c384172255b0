/* Finding TensorFlow's C++ internals at run time, without its headers.
 * A method is declared as the ABI passes it: a function whose first argument is the object. */
#ifndef INFERPOOL_TENSORFLOW_SYMBOLS_H
#define INFERPOOL_TENSORFLOW_SYMBOLS_H

#include <string>
#include <vector>

using Slot = void *;

[[noreturn]] void unknown_layout(const std::string &detail);

/* Every definition of `name`: some releases have the same code in both of their libraries. */
std::vector<void *> definitions(const char *name);
/* The first definition, or an unknown layout. */
void *symbol(const char *name);

template <typename Signature> Signature *function(const char *name) {
    return reinterpret_cast<Signature *>(symbol(name));
}

template <typename Signature> void bind(Signature *&pointer, const char *name) {
    pointer = function<Signature>(name);
}

template <typename Function> Slot as_slot(Function *method) {
    return reinterpret_cast<Slot>(method);
}

struct VirtualTable {
    Slot *first;
    size_t size;

    explicit VirtualTable(void *address);
    /* Slots move between releases, so they are found by the symbol that they point to. */
    std::vector<size_t> indices_of(const char *method) const;
    size_t index_of(const char *method) const;
};

#endif
