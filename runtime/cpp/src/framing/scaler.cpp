#include "scaler.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

// Compiled twice: the loader takes the form with fused multiply-adds where the CPU has them. Arm always has.
#if defined(__x86_64__) && defined(__GLIBC__)
#define PHASEBAKE_HOT __attribute__((target_clones("fma", "default")))
#else
#define PHASEBAKE_HOT
#endif

namespace phasebake::detail {
namespace {

constexpr int kLanes = 4;

Pixel load(const float* values) {
    Pixel pixel;
    std::memcpy(&pixel, values, sizeof pixel);
    return pixel;
}

/// Three planes of floats, as a row of interleaved whole levels.
void read_floats(const Image& image, int y, float* line) {
    const auto plane = planes_of(image)[0];
    for (int channel = 0; channel < 3; ++channel) {
        const auto* row = plane.row(std::size_t(channel) * image.size.height + y);
        for (int x = 0; x < image.size.width; ++x) {
            float value = 0;
            std::memcpy(&value, row + x * sizeof value, sizeof value);
            if (!(value >= 0 && value <= 255)) {
                throw InputError(text("float-nchw pixels run from 0 to 255; got ", value, "."));
            }
            line[3 * x + channel] = float(int(value + kRoundUp));
        }
    }
}

/// Outputs are summed a few at once, since each sum waits for its last addition.
constexpr std::size_t kAtOnce = 4;

std::size_t in_whole_groups(int count) {
    return (count + kAtOnce - 1) / kAtOnce * kAtOnce;
}

PHASEBAKE_HOT void read_bytes(const std::uint8_t* bytes, std::size_t count, float* line) {
    std::copy_n(bytes, count, line);
}

PHASEBAKE_HOT void filter_across(const float* line, std::size_t step, const Triangle& triangle, bool rounds,
                                 Pixel* narrowed) {
    const std::size_t taps = triangle.taps, width = triangle.first.size();
    const float* weights = triangle.weights.data();
    const int* first = triangle.first.data();
    for (std::size_t x = 0; x < width; x += kAtOnce, weights += kAtOnce * taps) {
        const float* starts[kAtOnce];
        Pixel sums[kAtOnce]{};
        for (std::size_t own = 0; own < kAtOnce; ++own) starts[own] = line + first[x + own] * step;
        for (std::size_t tap = 0; tap < taps; ++tap) {
            for (std::size_t own = 0; own < kAtOnce; ++own) {
                sums[own] += weights[own * taps + tap] * load(starts[own] + tap * step);
            }
        }
        for (std::size_t own = 0; own < kAtOnce; ++own) {
            narrowed[x + own] = rounds ? whole_part(sums[own] + kRoundUp) : sums[own];
        }
    }
}

PHASEBAKE_HOT void add_down(const Pixel* const* rows, const float* weights, int taps, std::size_t width,
                            std::array<Pixel, kLanes> lanes, Pixel* colours) {
    for (std::size_t x = 0; x < width; x += kAtOnce) {
        Pixel sums[kAtOnce]{};
        for (int tap = 0; tap < taps; ++tap) {
            for (std::size_t own = 0; own < kAtOnce; ++own) sums[own] += weights[tap] * rows[tap][x + own];
        }
        for (std::size_t own = 0; own < kAtOnce; ++own) {
            const Pixel sum = sums[own];
            colours[x + own] += sum[0] * lanes[0] + sum[1] * lanes[1] + sum[2] * lanes[2] + sum[3] * lanes[3];
        }
    }
}

PHASEBAKE_HOT void write_levels(const Pixel* colours, int width, std::uint8_t* rgb) {
    const WholePixel black{}, white = black + 255;
    for (int x = 0; x < width; ++x) {
        auto levels = __builtin_convertvector(colours[x], WholePixel);
        levels = levels > black ? levels : black;
        levels = levels < white ? levels : white;
        for (int channel = 0; channel < 3; ++channel) *rgb++ = std::uint8_t(levels[channel]);
    }
}

/// Which of `length` samples a place past them shows.
int reflected(int place, int length) {
    const int period = std::max(1, 2 * length - 2);
    return std::min(place % period, period - place % period);
}

}  // namespace

void Triangle::fit(int source, int target) {
    const double step = double(source) / target, reach = std::max(step, 1.0);
    taps = source == target ? 1 : std::min(source, int(std::ceil(2 * reach)));
    first.assign(in_whole_groups(target), 0);
    weights.assign(first.size() * taps, 0);
    for (int index = 0; index < target; ++index) {
        const double centre = (index + 0.5) * step - 0.5;
        const int start = first[index] = std::clamp(int(std::floor(centre - reach)) + 1, 0, source - taps);
        const auto weight = [&](int tap) {
            return std::max(0.0, 1 - std::abs(start + tap - centre) / reach);
        };
        double total = 0;
        for (int tap = 0; tap < taps; ++tap) total += weight(tap);
        for (int tap = 0; tap < taps; ++tap)
            weights[std::size_t(index) * taps + tap] = float(weight(tap) / total);
    }
}

void LayerScaler::start(const Image& image, const Layer& layer, Size target) {
    image_ = image;
    layer_ = layer;
    const int width = image.size.width / layer.shared_by.width;
    across_.fit(width, target.width);
    down_.fit(image.size.height / layer.shared_by.height, target.height);
    // A pixel of fewer channels brings its neighbour's into the spare lanes, which have no colour.
    colours_ = {};
    for (std::size_t lane = 0; lane < layer.lanes.size(); ++lane) {
        colours_[lane] = colour_of(layer.lanes[lane], image.yuv);
    }
    next_row_ = 0;
    line_.resize(width * layer.lanes.size() + kLanes);
    ring_.resize(down_.taps * across_.first.size());
    rows_.resize(down_.taps);
}

void LayerScaler::narrow(int y, Pixel* narrowed) {
    if (image_.order == ChannelOrder::FloatNchw) {
        read_floats(image_, y, line_.data());
    } else {
        const auto plane = planes_of(image_)[layer_.plane];
        read_bytes(plane.row(y), plane.row_bytes, line_.data());
    }
    // RGB is scaled as Pillow scales it. Any other order or rounding moves 0.4% of a ViT's labels.
    const bool rounds = layer_.lanes.find('r') != layer_.lanes.npos;
    filter_across(line_.data(), layer_.lanes.size(), across_, rounds, narrowed);
}

void LayerScaler::add_row(int y, Pixel* colours) {
    const std::size_t width = across_.first.size();
    const int first = down_.first[y], taps = down_.taps;
    const auto held = [&](int row) { return &ring_[row % taps * width]; };
    for (; next_row_ < first + taps; ++next_row_) narrow(next_row_, held(next_row_));
    for (int tap = 0; tap < taps; ++tap) rows_[tap] = held(first + tap);
    add_down(rows_.data(), &down_.weights[std::size_t(y) * taps], taps, width, colours_, colours);
}

void Scaler::fit(const Image& image, Size scaled, Size padded, std::uint8_t* rgb) {
    const auto& layers = record_of(image.order).layers;
    const std::size_t count = layers[1].lanes.empty() ? 1 : 2, length = 3 * std::size_t(padded.width);
    for (std::size_t index = 0; index < count; ++index) layers_[index].start(image, layers[index], scaled);
    const Pixel zeros = colour_of_zeros(image.yuv) + kRoundUp;
    for (int y = 0; y < scaled.height; ++y) {
        colours_.assign(in_whole_groups(scaled.width), zeros);
        for (std::size_t index = 0; index < count; ++index) layers_[index].add_row(y, colours_.data());
        auto* row = rgb + y * length;
        write_levels(colours_.data(), scaled.width, row);
        for (int x = scaled.width; x < padded.width; ++x) {
            std::memcpy(row + 3 * x, row + 3 * reflected(x, scaled.width), 3);
        }
    }
    for (int y = scaled.height; y < padded.height; ++y) {
        std::memcpy(rgb + y * length, rgb + reflected(y, scaled.height) * length, length);
    }
}

}  // namespace phasebake::detail
