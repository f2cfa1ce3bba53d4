// All that this library knows of each precision. runtime/bundle/precisions.py has the same records.
#pragma once

#include <phasebake/phasebake.hpp>
#include <string>

namespace phasebake::detail {

struct Precision {
    const char* name;
    double l2_gate;
    double label_gate;
    bool runs_on_turing;
    double noise_share = 0.5;
    double label_signature_gate = 0.7;
    bool quantized = false;
};

inline constexpr Precision kFp32{"fp32", 1e-4, 0.995, true};
inline constexpr Precision kBf16{"bf16", 8e-2, 0.75, false};
inline constexpr Precision kPrecisions[] = {
    {"fp16", 1e-2, 0.95, true},
    kBf16,
    kFp32,
    {"int8", 2e-1, 0.75, false, 0.02, 0.5, true},
};

inline bool is_quantized(const std::string& name) {
    for (const auto& precision : kPrecisions) {
        if (name == precision.name) return precision.quantized;
    }
    return false;
}

inline const Precision& precision_named(const std::string& name) {
    for (const auto& precision : kPrecisions) {
        if (name == precision.name) return precision;
    }
    throw BundleError("This phasebake has no gates for the precision '" + name + "'. Upgrade phasebake.");
}

}  // namespace phasebake::detail
