// Usage: records_probe [BUNDLE]. Prints the library's records of precisions and backends, one a line. For a
// bundle, it prints the classes instead: through the C++ header, and then through the C one.
#include <phasebake/phasebake.h>

#include <algorithm>
#include <iostream>

#include "backends.hpp"
#include "precisions.hpp"

using namespace phasebake::detail;

namespace {

void print_classes(const char* folder) {
    const auto print = [](const auto& label) {
        const auto& rgb = label.colour;
        std::cout << label.name << ' ' << +rgb[0] << ' ' << +rgb[1] << ' ' << +rgb[2] << '\n';
    };
    for (const auto& label : phasebake::Bundle(folder).classes()) print(label);
    phasebake_bundle* bundle = nullptr;
    phasebake_bundle_open(folder, &bundle, nullptr);
    const auto* info = phasebake_bundle_get_info(bundle);
    std::for_each(info->classes, info->classes + info->class_count, print);
    phasebake_bundle_close(bundle);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc > 1) {
        print_classes(argv[1]);
        return 0;
    }
    for (const auto& p : kPrecisions) {
        std::cout << p.name << ' ' << p.l2_gate << ' ' << p.label_gate << ' ' << p.runs_on_turing << ' '
                  << p.noise_share << ' ' << p.label_signature_gate << ' ' << p.quantized << '\n';
    }
    for (const auto& b : kBackends) std::cout << b.name << ' ' << b.on_gpu << ' ' << b.target << '\n';
}
