// Compare outputs with the reference's, by the method and the gates of runtime/verify/agreement.py.
#pragma once

#include "manifest.hpp"
#include "reference.hpp"

namespace phasebake::detail {

/// A graph's outputs at the sampled positions, laid out as the reference's arrays are.
struct Taken {
    std::vector<float> dense;
    std::vector<float> variance;
    std::vector<std::int32_t> labels;
};

Agreement compare(const Taken& taken, const Reference& reference, const Graph& graph,
                  std::optional<double> tolerance);

}  // namespace phasebake::detail
