// Where an image lies in a graph's input and in its maps, as in runtime/geometry/framing.py.
#pragma once

#include <algorithm>
#include <phasebake/phasebake.hpp>

namespace phasebake::detail {

/// How far a graph's size is from suiting an image: the change of scale, and half the padding.
double misfit(Size image, Size graph);

/// The first of those whose size suits the image best.
template <class Choices, class SizeOf>
auto& nearest(Size image, Choices& choices, const SizeOf& size_of) {
    return *std::min_element(choices.begin(), choices.end(), [&](const auto& a, const auto& b) {
        return misfit(image, size_of(a)) < misfit(image, size_of(b));
    });
}

/// An image scaled to fill a graph's height or width, in its top left corner.
struct Framing {
    Framing(Size image, Size graph, int stride, bool native);

    struct Side {
        int scaled;   ///< The image's pixels in the graph's input.
        int held;     ///< The graph's cells.
        int cells;    ///< The result's cells.
        double span;  ///< How many of the graph's cells those cover.
        double cell;  ///< The image's pixels for each of the result's cells.

        /// Cropping the graph's maps is enough.
        bool crops() const { return span == cells; }
    };

    Size scaled() const { return {down.scaled, across.scaled}; }
    Size grid() const { return {down.cells, across.cells}; }
    /// What a graph's outputs become.
    Maps maps(const GraphInfo& graph) const;

    Side down, across;
};

}  // namespace phasebake::detail
