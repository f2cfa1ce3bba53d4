// Scale a frame and turn it into RGB, in one pass over its bytes, as runtime/geometry/scaling.py does.
#pragma once

#include <vector>

#include "colour.hpp"

namespace phasebake::detail {

/// Pillow's bilinear filter, which widens as it shrinks. Each output reads `taps` neighbours.
struct Triangle {
    void fit(int source, int target);

    int taps = 0;
    std::vector<int> first;      ///< Padded to whole groups of outputs, as `weights` is.
    std::vector<float> weights;  ///< [target, taps]
};

/// One layer of a frame: across, then down, holding only the rows that the filter is on.
class LayerScaler {
public:
    void start(const Image& image, const Layer& layer, Size target);
    /// Add this layer's colour to a row of the target. Rows are asked for in order.
    void add_row(int y, Pixel* colours);

private:
    void narrow(int y, Pixel* narrowed);

    Image image_;
    Layer layer_;
    Triangle across_, down_;
    std::array<Pixel, 4> colours_{};  ///< Of each lane.
    int next_row_ = 0;
    std::vector<float> line_;
    std::vector<Pixel> ring_;
    std::vector<const Pixel*> rows_;  ///< Of the ring, in order.
};

/// Its memory only grows, so a frame of a size and form that it has met allocates nothing.
class Scaler {
public:
    /// Write packed RGB of the size `padded`: the image at the size `scaled`, and then its reflections.
    void fit(const Image& image, Size scaled, Size padded, std::uint8_t* rgb);

private:
    std::array<LayerScaler, 2> layers_;
    std::vector<Pixel> colours_;
};

}  // namespace phasebake::detail
