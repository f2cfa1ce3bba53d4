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

inline void require_host(Memory memory) {
    if (memory != Memory::Host) throw InputError("Only the tensorrt backend takes device memory.");
}

}  // namespace phasebake::detail
