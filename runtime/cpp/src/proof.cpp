#include "proof.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "agreement.hpp"
#include "pixels.hpp"
#include "precisions.hpp"

namespace phasebake::detail {
namespace {

constexpr int kPartBatch = 3;
// Two runs of one image round alike, so they are held far closer than each is to the reference.
constexpr double kLeakShareOfGate = 0.1;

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
    HostMaps(const Graph& graph, int images) {
        const auto elements = [&](const std::optional<MapInfo>& map) {
            return map ? map->elements() * images : 0;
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

Image reference_image(const Reference& reference, const Graph& graph, std::size_t turn) {
    const auto index = turn % reference.images.length(0);
    return input_at(&reference.images.values[index * input_bytes(graph)], graph);
}

/// The relative L2 between two runs' dense maps in one slot, or the share of their labels that differ.
template <class T>
double change_in(const std::vector<T>& before, const std::vector<T>& after, const MapInfo& map, int slot) {
    if (before.empty()) return 0;
    double change = 0, whole = 0;
    constexpr bool dense = std::is_floating_point_v<T>;
    for (auto i = slot * map.elements(); i < (slot + 1) * map.elements(); ++i) {
        change += dense ? std::pow(double(after[i]) - before[i], 2) : after[i] != before[i];
        whole += dense ? std::pow(double(before[i]), 2) : 1;
    }
    const double share = change / std::max(whole, 1e-60);
    return dense ? std::sqrt(share) : share;
}

/// Change the second image of a batch to its negative, and watch those before and after it.
bool images_leak(Session& session, const Graph& graph, const Reference& reference, double gate) {
    const int count = std::min(kPartBatch, graph.batch);
    std::vector<Image> images;
    for (int slot = 0; slot < count; ++slot) images.push_back(reference_image(reference, graph, slot));
    HostMaps before(graph, count), after(graph, count);
    session.run({images.data(), count, before.outputs});
    std::vector<std::uint8_t> negative(images[1].pixels, images[1].pixels + input_bytes(graph));
    for (auto& value : negative) value = 255 - value;
    images[1].pixels = negative.data();
    session.run({images.data(), count, after.outputs});
    if (!graph.dense && !graph.labels) return false;
    const double allowed = graph.dense ? gate : 1 - precision_named(graph.precision).label_gate;
    for (int slot = 0; slot < count; slot += 2) {
        const double change =
            graph.dense ? change_in(before.dense, after.dense, *graph.dense, slot)
                        : change_in(before.labels, after.labels, *graph.labels, slot) +
                              change_in(before.wide_labels, after.wide_labels, *graph.labels, slot);
        if (change > kLeakShareOfGate * allowed) return true;
    }
    return false;
}

Agreement check_batch(Session& session, const Graph& graph, const Reference& reference, std::size_t batch,
                      std::optional<double> tolerance) {
    const auto count = reference.images.length(0);
    HostMaps maps(graph, int(batch));
    Taken taken{std::vector<float>(graph.dense ? reference.dense.values.size() : 0),
                std::vector<float>(reference.variance.values.size()),
                std::vector<std::int32_t>(reference.labels.values.size())};
    std::vector<Image> images(batch);
    std::optional<Agreement> worst;
    // Images repeat to fill the batch, and every slot is judged: an engine can be wrong in just one.
    for (std::size_t start = 0; start < count; start += batch) {
        for (std::size_t slot = 0; slot < batch; ++slot) {
            images[slot] = reference_image(reference, graph, start + slot);
        }
        session.run({images.data(), int(batch), maps.outputs});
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

}  // namespace

Agreement check_session(Session& session, const Graph& graph, const Reference& reference,
                        std::optional<double> tolerance) {
    auto worst = check_batch(session, graph, reference, graph.batch, tolerance);
    if (!graph.variable_batch || graph.batch == 1) return worst;
    for (const int batch : std::set{1, std::min(kPartBatch, graph.batch - 1)}) {
        auto verdict = check_batch(session, graph, reference, batch, tolerance);
        if (severity(verdict) > severity(worst)) worst = std::move(verdict);
    }
    if (images_leak(session, graph, reference, worst.gate)) {
        worst.failures.emplace_back("one image of a batch affects another");
    }
    return worst;
}

}  // namespace phasebake::detail
