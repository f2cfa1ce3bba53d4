#include "proof.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "agreement.hpp"

namespace phasebake::detail {
namespace {

/// Reduce one slot of a batch of maps to the sampled positions, as image number `image` of `taken`.
/// A NaN or infinity anywhere in the slot shows as NaN.
template <class From, class To>
void take(const std::vector<From>& maps, const MapInfo& info, std::size_t slot,
          const Array<std::int32_t>& positions, std::size_t image, std::vector<To>& taken) {
    if (maps.empty()) return;
    const From* map = &maps[slot * info.elements()];
    const auto channels = std::size_t(info.channels), area = info.elements() / channels;
    To* out = &taken[image * channels * positions.values.size()];
    const bool finite =
        std::all_of(map, map + info.elements(), [](From value) { return std::isfinite(value); });
    for (std::size_t channel = 0; channel < channels; ++channel) {
        for (const auto position : positions.values) {
            *out++ = finite ? map[channel * area + position] : std::numeric_limits<To>::quiet_NaN();
        }
    }
}

/// Room on the host for all that a graph gives in one run.
struct HostMaps {
    explicit HostMaps(const Graph& graph) {
        const auto elements = [&](const std::optional<MapInfo>& map) {
            return map ? map->elements() * graph.batch : 0;
        };
        dense.resize(elements(graph.dense));
        variance.resize(elements(graph.variance));
        const bool wide = graph.labels && graph.labels->type == DataType::Int32;
        wide ? wide_labels.resize(elements(graph.labels)) : labels.resize(elements(graph.labels));
        outputs = {wide ? Buffer(wide_labels) : Buffer(labels), dense, variance};
    }

    std::vector<float> dense, variance;
    std::vector<std::uint8_t> labels;
    std::vector<std::int32_t> wide_labels;
    Outputs outputs;
};

auto severity(const Agreement& verdict) {
    return std::pair{!verdict.passed(), verdict.relative_l2.value_or(0)};
}

}  // namespace

Agreement check_session(Session& session, const Graph& graph, const Reference& reference,
                        std::optional<double> tolerance) {
    const auto count = reference.images.length(0), batch = std::size_t(graph.batch);
    HostMaps maps(graph);
    Taken taken{std::vector<float>(graph.dense ? reference.dense.values.size() : 0),
                std::vector<float>(reference.variance.values.size()),
                std::vector<std::int32_t>(reference.labels.values.size())};
    std::vector<Image> images(batch);
    std::optional<Agreement> worst;
    // Images repeat to fill the batch, and every slot is judged: an engine can be wrong in just one.
    for (std::size_t start = 0; start < count; start += batch) {
        for (std::size_t slot = 0; slot < batch; ++slot) {
            images[slot] = {&reference.images.values[(start + slot) % count * graph.input.map.bytes()],
                            graph.size};
        }
        session.run({images.data(), graph.batch, maps.outputs});
        for (std::size_t slot = 0; slot < batch; ++slot) {
            const auto image = (start + slot) % count;
            if (graph.dense) take(maps.dense, *graph.dense, slot, reference.positions, image, taken.dense);
            if (graph.variance)
                take(maps.variance, *graph.variance, slot, reference.positions, image, taken.variance);
            if (graph.labels) {
                take(maps.labels, *graph.labels, slot, reference.label_positions, image, taken.labels);
                take(maps.wide_labels, *graph.labels, slot, reference.label_positions, image, taken.labels);
            }
            if (start + slot + 1 < count) continue;
            auto verdict = compare(taken, reference, graph, tolerance);
            if (!worst || severity(verdict) > severity(*worst)) worst = std::move(verdict);
        }
    }
    return worst.value();
}

}  // namespace phasebake::detail
