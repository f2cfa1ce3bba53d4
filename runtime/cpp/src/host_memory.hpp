// What the backends that work in host memory share.
#pragma once

#include <cstring>
#include <utility>

#include "session.hpp"

namespace phasebake::detail {

inline void pack_rgb(const Image& image, std::uint8_t* packed) {
    const auto length = row_bytes(image);
    for (int y = 0; y < image.size.height; ++y, packed += length) {
        std::memcpy(packed, image.pixels + std::size_t(y) * row_stride(image), length);
        if (image.order == ChannelOrder::Rgb) continue;
        for (std::size_t x = 0; x < length; x += 3) std::swap(packed[x], packed[x + 2]);
    }
}

inline void pack_planes(const Image& image, float* planes) {
    for (int channel = 0; channel < 3; ++channel) {
        const auto* first = image.pixels + (image.order == ChannelOrder::Rgb ? channel : 2 - channel);
        for (int y = 0; y < image.size.height; ++y) {
            const auto* row = first + std::size_t(y) * row_stride(image);
            for (int x = 0; x < image.size.width; ++x) *planes++ = row[3 * x];
        }
    }
}

inline void require_host(Memory memory) {
    if (memory != Memory::Host) throw InputError("Only the tensorrt backend takes device memory.");
}

/// Write an image to one slot of the graph's input, in the form that the graph takes.
inline void pack(const Image& image, const Graph& graph, void* input, int slot) {
    require_host(image.memory);
    const auto start = std::size_t(slot) * graph.input.map.elements();
    if (graph.planar()) return pack_planes(image, static_cast<float*>(input) + start);
    pack_rgb(image, static_cast<std::uint8_t*>(input) + start);
}

}  // namespace phasebake::detail
