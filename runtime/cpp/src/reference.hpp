// A bundle's reference images, and a sample of the reference's outputs for them.
#pragma once

#include "manifest.hpp"

namespace phasebake::detail {

template <class T>
struct Array {
    Shape shape;
    std::vector<T> values;

    std::size_t length(int axis) const { return std::size_t(shape[axis]); }
};

/// For I images, at n flat positions (m for labels) of the output map. runtime/verify/agreement.py describes
/// the arrays. Those that the graph has no output for are left empty; the rest fit the graph.
struct Reference {
    Array<std::uint8_t> images;              // [I, ...], in the graph's own size and form
    Array<std::int32_t> positions;           // [n]
    Array<float> dense;                      // [I, C, n]
    Array<std::int32_t> signature_channels;  // [c]
    Array<float> shift_signatures;           // [I, 2, c, n]
    Array<float> phase_signatures;           // [I, faults, c, n]
    Array<float> variance;                   // [I, n]
    Array<std::int32_t> label_positions;     // [m]
    Array<std::int32_t> labels;              // [I, m]
    Array<std::int32_t> shifted_labels;      // [I, 4, m]
    Array<std::int32_t> dropped_labels;      // [I, faults, m]
    float gate_floor = 0;                    // set only where FP32 arithmetic cannot be held to its gate
    float choice_gain = 0;                   // how much refinement's choice magnifies rounding
};

Reference read_reference(const Manifest& manifest, const Graph& graph);

/// Of a graph that gives labels alone, only the reference's sample shows how many logits there are.
std::size_t count_logits(const Manifest& manifest);

}  // namespace phasebake::detail
