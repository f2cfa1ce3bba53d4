// One call's images and buffers, and what is asked of them.
#pragma once

#include <array>

#include "manifest.hpp"

namespace phasebake::detail {

struct Request {
    const Image* images;
    int count;
    const Outputs& outputs;
};

inline std::size_t bytes_of(const std::optional<MapInfo>& map) {
    return map ? map->bytes() : 0;
}

/// The buffers of the next image, after one with these maps.
Outputs after(Outputs outputs, const Maps& maps);

/// The graph takes it as it is.
bool is_own_input(const Image& image, const Graph& graph);
/// The host has work to do on it. Floats are checked and rounded there, even for a graph that takes them.
inline bool needs_fitting(const Image& image, const Graph& graph) {
    return !is_own_input(image, graph) || image.order == ChannelOrder::FloatNchw;
}

void check_size(Size size);
void check_form(Size size, ChannelOrder order, Yuv yuv);
/// With the bundle's matrix and range, where it needs them and names none.
Image checked(Image image, const Graph& graph);
/// The buffers hold at least these bytes, in the order of `Outputs`.
void check_buffers(const Outputs& outputs, const Graph& graph, const std::array<std::size_t, 3>& needed);
/// Before the library itself writes to the buffers, as arrays of their types.
void check_alignment(const Outputs& outputs, const Graph& graph);
/// Where the host cannot work on a call: it is queued, or it names device memory.
void check_own_input(const Image& image, const Graph& graph);

}  // namespace phasebake::detail
