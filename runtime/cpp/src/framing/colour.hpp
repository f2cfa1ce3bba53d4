// Between RGB and a camera's channels, as in runtime/base/pixels.py and runtime/images/frames.py.
#pragma once

#include "../pixels.hpp"

namespace phasebake::detail {

/// The channels of one pixel, in a vector register of any CPU.
using Pixel = float __attribute__((vector_size(16)));
using WholePixel = std::int32_t __attribute__((vector_size(16)));

/// A value that should be half way between two levels goes up, whichever way float error has moved it.
inline constexpr float kRoundUp = 0.5F + 1.0F / 4096;

inline Pixel whole_part(Pixel values) {
    return __builtin_convertvector(__builtin_convertvector(values, WholePixel), Pixel);
}

/// What each level of a channel adds to red, green and blue. Channels are named as in `Layer`.
Pixel colour_of(char channel, Yuv yuv);
/// The colour of a pixel whose channels are all 0.
Pixel colour_of_zeros(Yuv yuv);

/// Write packed RGB in a graph's own form, as a camera of that form would give the picture.
void encode(const std::uint8_t* rgb, const GraphInfo& graph, std::uint8_t* input);

}  // namespace phasebake::detail
