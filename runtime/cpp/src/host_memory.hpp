// What the backends that work in host memory share.
#pragma once

#include <cstring>
#include <utility>

#include "pixels.hpp"
#include "session.hpp"

namespace phasebake::detail {

inline void pack_bytes(const Image& image, bool swap_red_and_blue, std::uint8_t* packed) {
    for (const auto& plane : planes_of(image)) {
        for (std::size_t y = 0; y < plane.rows; ++y, packed += plane.row_bytes) {
            std::memcpy(packed, plane.row(y), plane.row_bytes);
            if (!swap_red_and_blue) continue;
            for (std::size_t x = 0; x < plane.row_bytes; x += 3) std::swap(packed[x], packed[x + 2]);
        }
    }
}

inline void pack_planes(const Image& image, float* planes) {
    const auto pixels = planes_of(image)[0];
    for (int channel = 0; channel < 3; ++channel) {
        for (std::size_t y = 0; y < pixels.rows; ++y) {
            const auto* row = pixels.row(y) + (image.order == ChannelOrder::Rgb ? channel : 2 - channel);
            for (int x = 0; x < image.size.width; ++x) *planes++ = row[3 * x];
        }
    }
}

inline void require_host(Memory memory) {
    if (memory != Memory::Host) throw InputError("Only the tensorrt backend takes device memory.");
}

/// Hand an output to the caller, who may have asked for it where it lies.
inline void deliver(const void* output, std::size_t bytes, void* destination) {
    if (destination != output) std::memcpy(destination, output, bytes);
}

/// Write an image to one slot of the graph's input, in the form that the graph takes.
inline void pack(const Image& image, const Graph& graph, void* input, int slot) {
    require_host(image.memory);
    const auto start = std::size_t(slot) * graph.input.map.elements();
    if (graph.planar()) return pack_planes(image, static_cast<float*>(input) + start);
    pack_bytes(image, image.order != graph.order, static_cast<std::uint8_t*>(input) + start);
}

}  // namespace phasebake::detail
