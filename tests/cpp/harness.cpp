#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include "harness.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <cstdlib>
#include <cstring>

namespace {

thread_local int* count = nullptr;

bool called_from_onnxruntime() {
    void* frames[32];
    for (int depth = backtrace(frames, 32); depth-- > 0;) {
        Dl_info library{};
        if (dladdr(frames[depth], &library) && std::strstr(library.dli_fname, "libonnxruntime")) return true;
    }
    return false;
}

}  // namespace

int allocations_during(const std::function<void()>& work) {
    int seen = 0;
    count = &seen;
    work();
    count = nullptr;
    return seen;
}

// The sanitizer reports each allocation, whether by new or by malloc, to a hook of this name.
extern "C" __attribute__((visibility("default"))) void __sanitizer_malloc_hook(const volatile void*, std::size_t) {
    int* counting = count;
    if (!counting) return;
    count = nullptr;  // backtrace allocates on first use
    *counting += !called_from_onnxruntime();
    count = counting;
}
