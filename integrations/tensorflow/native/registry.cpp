#include "registry.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "symbols.h"

/* GetStats builds its result in the caller's memory. No C++ type describes it, since its size
 * varies, so its address is passed by hand: as the first argument on x86-64, in x8 on aarch64. */
extern "C" {
[[gnu::visibility("hidden")]] void *write_stats(unsigned char *result);
#ifdef __aarch64__
[[gnu::visibility("hidden")]] void call_for_result(void *result, Slot method);
[[gnu::visibility("hidden")]] void get_stats();
asm(".pushsection .text\n"
    ".p2align 2\n"
    "call_for_result: bti c; mov x8, x0; mov x0, xzr; mov x16, x1; br x16\n"
    "get_stats: bti c; mov x0, x8; b write_stats\n"
    ".popsection");
#else
static void call_for_result(void *result, Slot method) {
    reinterpret_cast<void *(*)(void *, void *)>(method)(result, nullptr);
}

static void *get_stats(unsigned char *result, void *) {
    return write_stats(result);
}
#endif
}

namespace {

/* The offset of the only byte that differs, if exactly one does. */
template <typename Bytes> ptrdiff_t only_change(const Bytes &before, const Bytes &after) {
    auto [old_byte, new_byte] = std::mismatch(before.begin(), before.end(), after.begin());
    bool is_only = old_byte != before.end() && std::equal(old_byte + 1, before.end(), new_byte + 1);
    return is_only ? old_byte - before.begin() : -1;
}

/* GetStats returns an optional whose size varies. The base class shows where its flag is. */
size_t find_stats_flag(Slot base_get_stats) {
    alignas(16) std::array<unsigned char, 1024> before, after;
    before.fill(UCHAR_MAX);
    after = before;
    call_for_result(after.data(), base_get_stats);
    ptrdiff_t flag = only_change(before, after);
    if (flag < ptrdiff_t{sizeof(Usage)})
        unknown_layout("the allocator's statistics differ");
    return flag;
}

size_t stats_flag;
Usage (*read_usage)();

void never_destroy(void *) {
}

/* A virtual table starts with two words of type information and two destructors. */
constexpr size_t first_destructor = 2, first_method = 4;

/* The base class's virtual table, copied, with some slots replaced. */
std::vector<Slot> allocator_table(const AllocatorMethods &methods) {
    VirtualTable base(symbol("_ZTVN3tsl9AllocatorE"));
    std::vector<Slot> table(base.first, base.first + base.size);
    std::vector<size_t> pure = base.indices_of("__cxa_pure_virtual");
    if (pure.size() != 3 || pure[0] != first_method || pure[1] != first_method + 1)
        unknown_layout("the allocator's pure virtual methods differ");
    table[first_destructor] = table[first_destructor + 1] = as_slot(never_destroy);
    table[pure[0]] = as_slot(methods.name);
    table[pure[1]] = as_slot(methods.allocate);
    table[pure[2]] = as_slot(methods.deallocate);
    table[base.index_of("_ZN3tsl9Allocator11AllocateRawEmmRKNS_20AllocationAttributesE")] =
        as_slot(methods.allocate_with);
    table[base.index_of("_ZN3tsl9Allocator10ClearStatsEv")] = as_slot(methods.reset_usage);

    Slot &stats = table[base.index_of("_ZN3tsl9Allocator8GetStatsEv")];
    stats_flag = find_stats_flag(stats);
    read_usage = methods.usage;
    stats = as_slot(get_stats);
    return table;
}

/* The allocator has no fields, so it is just a pointer into its table. */
const Slot *allocator_object;

/* tsl::AllocatorFactory */
struct Factory {
    virtual ~Factory() = default;
    virtual bool knows_numa() {
        return false;
    }
    virtual void *make_allocator() {
        return &allocator_object;
    }
    virtual void *make_suballocator(int) {
        return nullptr;
    } /* nothing in TensorFlow asks */
};

/* Registering aborts once the registry has chosen an allocator, and the flag that says so is
 * private. So let a copy of the registry choose: if that sets a flag, it was not yet set. */
void require_no_choice_yet(void *registry) {
    auto *bytes = static_cast<unsigned char *>(registry);
    const std::vector<unsigned char> before(bytes, bytes + malloc_usable_size(registry));
    std::vector<unsigned char> after = before;
    function<void *(void *)>("_ZN3tsl24AllocatorFactoryRegistry12GetAllocatorEv")(after.data());
    if (before == after)
        throw std::runtime_error("TensorFlow has already chosen its allocator (call "
                                 "inferpool.install() before the first op, tensor or session)");
    ptrdiff_t flag = only_change(before, after);
    if (flag < 0 || before[flag] != 0 || after[flag] != 1)
        unknown_layout("the allocator registry differs");
}

} // namespace

[[gnu::used]] void *write_stats(unsigned char *result) {
    Usage usage = read_usage();
    std::memset(result, 0, stats_flag);
    std::memcpy(result, &usage, sizeof usage);
    result[stats_flag] = true;
    return result;
}

void register_allocator(const AllocatorMethods &methods) {
    auto *add_factory = function<void(void *, const char *, int, const std::string &, int, void *)>(
        "_ZN3tsl24AllocatorFactoryRegistry8RegisterEPKciRKNSt7__cxx1112basic_stringIcSt11char_"
        "traitsIcESaIcEEEiPNS_16AllocatorFactoryE");
    auto *process_state = function<void *()>("_ZN10tensorflow12ProcessState9singletonEv");
    auto *device_allocator =
        function<void *(void *, int)>("_ZN10tensorflow12ProcessState15GetCPUAllocatorEi");
    void *registry = function<void *()>("_ZN3tsl24AllocatorFactoryRegistry9singletonEv")();
    std::vector<Slot> table = allocator_table(methods);

    require_no_choice_yet(registry);
    /* Never freed: TensorFlow's threads may outlive static destructors. */
    auto *kept = new Slot[table.size()];
    std::copy(table.begin(), table.end(), kept);
    allocator_object = kept + first_destructor;
    add_factory(registry, "inferpool", 0, "inferpool", INT_MAX, new Factory);
    /* Settle the CPU device's choice now, so that no later variable can bypass the hook. */
    device_allocator(process_state(), -1);
}

void make_test_tensor(size_t size) {
    constexpr int uint8_type = 4;
    auto *make = function<void *(int, const int64_t *, int, size_t)>("TF_AllocateTensor");
    auto *destroy = function<void(void *)>("TF_DeleteTensor");
    auto length = static_cast<int64_t>(size);
    void *tensor = make(uint8_type, &length, 1, size);
    if (!tensor)
        throw std::runtime_error("TensorFlow could not make a test tensor");
    destroy(tensor);
}
