// Each label's name and colour. runtime/bundle/classes.py gives the same.
#include <algorithm>
#include <cmath>

#include "reference.hpp"

namespace phasebake {
namespace {

using Colour = std::array<std::uint8_t, 3>;

constexpr std::uint32_t kFirstColours[] = {
    0x3c9bff, 0xff9a2e, 0xfff04a, 0x9b5cff, 0xff6fc8, 0x2fc24f, 0x21e6d8, 0xb5713f, 0xf5323c, 0xc4ff6b,
    0xffffff, 0x2a46e8, 0xffc9a8, 0x0b8f86, 0xc21f8f, 0xb9c8ff, 0x8f9a1a, 0x8c8c9b, 0x8f1d2c, 0xa8f5c8};
constexpr std::pair<double, double> kShades[] = {{0.8, 0.95}, {0.9, 0.7}, {0.45, 1.0}, {0.5, 0.7}};

Colour default_colour(std::size_t label) {
    if (label < std::size(kFirstColours)) {
        const auto packed = kFirstColours[label];
        return {std::uint8_t(packed >> 16), std::uint8_t(packed >> 8), std::uint8_t(packed)};
    }
    const double hue = std::fmod(0.58 + double(label) * ((std::sqrt(5.0) - 1) / 2), 1);
    const auto [saturation, value] = kShades[label / 3 % std::size(kShades)];
    Colour colour{};
    for (int channel = 0; channel < 3; ++channel) {
        const double sector = std::fmod(5 - 2 * channel + 6 * hue, 6);
        const double away = std::clamp(std::min(sector, 4 - sector), 0.0, 1.0);
        colour[channel] = std::uint8_t(std::nearbyint(255 * (value * (1 - saturation * away))));
    }
    return colour;
}

}  // namespace

std::vector<LabelClass> Bundle::classes() const {
    if (task() != "segmentation") return {};
    auto names = manifest_->class_names;
    if (names.size() == 1) names.insert(names.begin(), "background");  // it names what a positive logit means
    const auto& colours = manifest_->class_colours;
    // One logit means two classes.
    const auto count = names.empty() ? std::max<std::size_t>(2, count_logits(*manifest_)) : names.size();
    std::vector<LabelClass> all;
    for (std::size_t label = 0; label < count; ++label) {
        const bool is_chosen = label < colours.size() && colours[label];
        const auto colour = is_chosen ? *colours[label] : default_colour(label);
        all.push_back({names.empty() ? std::to_string(label) : names[label], colour});
    }
    return all;
}

}  // namespace phasebake
