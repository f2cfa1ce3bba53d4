// Print the library's records of precisions and backends, one a line.
#include <iostream>

#include "backends.hpp"
#include "precisions.hpp"

using namespace phasebake::detail;

int main() {
    for (const auto& p : kPrecisions) {
        std::cout << p.name << ' ' << p.l2_gate << ' ' << p.label_gate << ' ' << p.runs_on_turing << ' '
                  << p.noise_share << ' ' << p.label_signature_gate << ' ' << p.quantized << '\n';
    }
    for (const auto& b : kBackends) std::cout << b.name << ' ' << b.on_gpu << ' ' << b.target << '\n';
}
