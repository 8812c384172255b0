// An extension that takes memory in places from which an exception can and cannot get out.
#include <c10/core/CPUAllocator.h>

#include <thread>

namespace {

__attribute__((noinline)) bool is_served(size_t size) {
    return c10::GetCPUAllocator()->allocate(size).get() != nullptr;
}

__attribute__((noinline)) bool in_noexcept(size_t size) noexcept {
    return is_served(size);
}

bool in_openmp(size_t size) {
    bool served = true;
#pragma omp parallel num_threads(2) reduction(&& : served)
    served = is_served(size);
    return served;
}

bool in_thread(size_t size) {
    bool served = false;
    std::thread([&] { served = is_served(size); }).join();
    return served;
}

template <typename Place> bool served_or_caught(Place place, size_t size) {
    try {
        return place(size);
    } catch (const std::exception &) {
        return false;
    }
}

} // namespace

extern "C" {
bool plainly(size_t size) {
    return served_or_caught(is_served, size);
}
bool under_noexcept(size_t size) {
    return served_or_caught(in_noexcept, size);
}
bool under_openmp(size_t size) {
    return served_or_caught(in_openmp, size);
}
bool on_a_thread(size_t size) {
    return served_or_caught(in_thread, size);
}
bool with_no_catch(size_t size) {
    return is_served(size);
}
}
