#include "geometry.hpp"

#include <algorithm>
#include <cmath>

namespace phasebake::detail {
namespace {

/// Halves go to the even side, as Python's do.
int at_least_one(double length) {
    return std::max(1, int(std::nearbyint(length)));
}

Framing::Side side_of(int image, int graph, double scale, int stride, bool native) {
    const int scaled = at_least_one(image * scale), held = (graph - 1) / stride + 1;
    const double covered = double(held) * scaled / graph;
    const int cells = native ? at_least_one(covered) : (image - 1) / stride + 1;
    return {scaled, held, cells, native ? cells : covered, image / (native ? covered : cells)};
}

}  // namespace

double misfit(Size image, Size graph) {
    const auto [tighter, looser] = std::minmax(
        {std::log(double(graph.height) / image.height), std::log(double(graph.width) / image.width)});
    return std::abs(tighter) + (looser - tighter) / 2;
}

Framing::Framing(Size image, Size graph, int stride, bool native) {
    const double scale = std::min(double(graph.height) / image.height, double(graph.width) / image.width);
    down = side_of(image.height, graph.height, scale, stride, native);
    across = side_of(image.width, graph.width, scale, stride, native);
}

Maps Framing::maps(const GraphInfo& graph) const {
    Maps result{graph.labels, graph.dense, graph.variance, down.cell, across.cell};
    for (auto* map : {&result.labels, &result.dense, &result.variance}) {
        if (*map) (*map)->size = grid();
    }
    return result;
}

}  // namespace phasebake::detail
