#include "colour.hpp"

#include <algorithm>

namespace phasebake::detail {
namespace {

Pixel rgb(double red, double green, double blue) {
    return Pixel{float(red), float(green), float(blue), 0};
}

/// The inverse of `colour_of`: a channel's value is `zero` plus these shares of red, green and blue.
struct Recipe {
    Pixel shares;
    float zero = 0;
};

Recipe recipe_of(char channel, Yuv yuv) {
    if (channel == 'l') return {rgb(0.299, 0.587, 0.114)};
    if (channel == 'a') return {Pixel{}, 255};
    if (yuv == Yuv::None) return {colour_of(channel, yuv)};
    const auto& coding = record_of(yuv);
    const auto luma = rgb(coding.red, coding.green(), coding.blue);
    if (channel == 'y') return {luma / float(coding.luma_step()), float(coding.black())};
    const int own = channel == 'u' ? 2 : 0;
    return {(rgb(own == 0, 0, own == 2) - luma) / colour_of(channel, yuv)[own], 128};
}

}  // namespace

Pixel colour_of(char channel, Yuv yuv) {
    if (channel == 'l') return rgb(1, 1, 1);
    if (channel != 'y' && channel != 'u' && channel != 'v') {
        return rgb(channel == 'r', channel == 'g', channel == 'b');
    }
    const auto& coding = record_of(yuv);
    if (channel == 'y') return rgb(1, 1, 1) * float(coding.luma_step());
    const double share = channel == 'u' ? coding.blue : coding.red;
    const double own = coding.chroma_step() * (1 - share), green = -own * share / coding.green();
    return channel == 'u' ? rgb(0, green, own) : rgb(own, green, 0);
}

Pixel colour_of_zeros(Yuv yuv) {
    if (yuv == Yuv::None) return Pixel{};
    const auto black = float(record_of(yuv).black());
    return -black * colour_of('y', yuv) - 128.0F * (colour_of('u', yuv) + colour_of('v', yuv));
}

void encode(const std::uint8_t* rgb, const GraphInfo& graph, std::uint8_t* input) {
    const auto planes = planes_of(input_at(input, graph));
    const auto width = std::size_t(graph.input_size.width);
    for (const auto& layer : record_of(graph.order).layers) {
        const auto& plane = planes[layer.plane];
        const auto [tall, wide] = layer.shared_by;
        for (std::size_t lane = 0; lane < layer.lanes.size(); ++lane) {
            if (layer.lanes[lane] == '-') continue;
            const auto recipe = recipe_of(layer.lanes[lane], graph.yuv);
            const Pixel shares = recipe.shares / float(tall * wide);
            for (std::size_t y = 0; y < plane.rows; ++y) {
                auto* row = input + (plane.row(y) - input) + lane;
                for (std::size_t x = 0; x < width / wide; ++x) {
                    float value = recipe.zero + kRoundUp;
                    for (int index = 0; index < tall * wide; ++index) {
                        const auto* pixel =
                            rgb + 3 * ((y * tall + index / wide) * width + x * wide + index % wide);
                        value += shares[0] * pixel[0] + shares[1] * pixel[1] + shares[2] * pixel[2];
                    }
                    row[x * layer.lanes.size()] = std::uint8_t(std::clamp(value, 0.0F, 255.0F));
                }
            }
        }
    }
}

}  // namespace phasebake::detail
