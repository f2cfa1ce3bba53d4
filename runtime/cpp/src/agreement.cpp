#include "agreement.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "precisions.hpp"
#include "text.hpp"

namespace phasebake::detail {
namespace {

constexpr double kSignatureGate = 0.5;
constexpr double kFramedLabelSignatureGate = 0.7;
constexpr double kVarianceGateFactor = 10;
constexpr std::size_t kFewestTellingLabels = 24;

double square(double value) {
    return value * value;
}

struct Norms {
    double error;
    double expected;

    double ratio() const { return error / std::max(expected, 1e-30); }
};

Norms norms(const float* actual, const float* expected, std::size_t count) {
    double error = 0, energy = 0;
    for (std::size_t i = 0; i < count; ++i) {
        error += square(double(actual[i]) - expected[i]);
        energy += square(expected[i]);
    }
    return {std::sqrt(error), std::sqrt(energy)};
}

/// How much of each fault's signature the error contains, by least squares.
std::vector<double> shares(const Taken& taken, const Reference& reference, const Array<float>& signatures,
                           double noise_share) {
    const auto images = signatures.length(0), faults = signatures.length(1), c = signatures.length(2),
               n = signatures.length(3);
    std::vector<double> overlap(faults), strength(faults);
    double error_energy = 0, expected_energy = 0;
    for (std::size_t image = 0; image < images; ++image) {
        for (std::size_t channel = 0; channel < c; ++channel) {
            const auto row = image * reference.dense.length(1) + reference.signature_channels.values[channel];
            for (std::size_t i = 0; i < n; ++i) {
                const double expected = reference.dense.values[row * n + i];
                const double error = taken.dense[row * n + i] - expected;
                error_energy += square(error);
                expected_energy += square(expected);
                for (std::size_t fault = 0; fault < faults; ++fault) {
                    const double signature =
                        signatures.values[((image * faults + fault) * c + channel) * n + i];
                    overlap[fault] += error * signature;
                    strength[fault] += square(signature);
                }
            }
        }
    }
    // A signature far fainter than the error, or than FP32 rounding, would only amplify noise.
    const double floor = std::max({noise_share * error_energy, 1e-10 * expected_energy, 1e-60});
    for (std::size_t fault = 0; fault < faults; ++fault) overlap[fault] /= std::max(strength[fault], floor);
    return overlap;
}

/// Among the labels that a fault would change, the share that changed its way; the worst fault's.
double label_share(const Taken& taken, const Reference& reference, const Array<std::int32_t>& faulty) {
    const auto faults = faulty.length(1), m = faulty.length(2);
    double worst = 0;
    for (std::size_t fault = 0; fault < faults; ++fault) {
        std::size_t telling = 0, followed = 0;
        for (std::size_t i = 0; i < taken.labels.size(); ++i) {
            const auto label = faulty.values[(i / m * faults + fault) * m + i % m];
            if (label == reference.labels.values[i]) continue;
            ++telling;
            followed += taken.labels[i] == label;
        }
        if (telling >= kFewestTellingLabels) worst = std::max(worst, double(followed) / double(telling));
    }
    return worst;
}

void judge_dense(const Taken& taken, const Reference& reference, double noise_share, Agreement& verdict) {
    const auto& expected = reference.dense.values;
    const auto per_image = expected.size() / reference.dense.length(0);
    double l2 = 0, largest = 0, shift = 0, loss = 0;
    for (std::size_t start = 0; start < expected.size(); start += per_image) {
        l2 = std::max(l2, norms(&taken.dense[start], &expected[start], per_image).ratio());
    }
    for (std::size_t i = 0; i < expected.size(); ++i) {
        largest = std::max(largest, std::abs(double(taken.dense[i]) - expected[i]));
    }
    for (const auto share : shares(taken, reference, reference.shift_signatures, noise_share))
        shift = std::max(shift, std::abs(share));
    for (const auto share : shares(taken, reference, reference.phase_signatures, noise_share))
        loss = std::max(loss, share);
    verdict.relative_l2 = l2;
    verdict.largest_error = largest;
    verdict.edge_shift = shift;
    verdict.phase_loss = loss;
    if (l2 > verdict.gate) verdict.failures.push_back(text("relative L2 ", l2, " is over ", verdict.gate));
}

void judge_labels(const Taken& taken, const Reference& reference, double gate, Agreement& verdict) {
    const double equal =
        std::inner_product(taken.labels.begin(), taken.labels.end(), reference.labels.values.begin(), 0.0,
                           std::plus<>(), std::equal_to<>());
    const double share = equal / double(taken.labels.size());
    verdict.label_agreement = share;
    if (share < gate)
        verdict.failures.push_back(text("label agreement ", 100 * share, "% is under ", 100 * gate, "%"));
    if (taken.dense.empty()) {
        // Labels cannot hold a NaN, and where one class is most of the picture, all of it would pass.
        const auto [least, most] = std::minmax_element(taken.labels.begin(), taken.labels.end());
        if (*least == *most && double(taken.labels.size()) - equal >= double(kFewestTellingLabels))
            verdict.failures.emplace_back("every label is the same, as after an overflow");
        verdict.edge_shift = label_share(taken, reference, reference.shifted_labels);
        verdict.phase_loss = label_share(taken, reference, reference.dropped_labels);
    }
}

void judge_variance(const Taken& taken, const Reference& reference, Agreement& verdict) {
    // Where the phases agree the variance is rounding noise, so the map's own scale sets a floor.
    const auto channels = reference.dense.length(1), n = reference.dense.length(2);
    double scale = 0;
    for (std::size_t i = 0; i < taken.variance.size(); ++i) {
        double energy = 0;
        for (std::size_t channel = 0; channel < channels; ++channel) {
            energy += square(reference.dense.values[(i / n * channels + channel) * n + i % n]);
        }
        scale += square(energy);
    }
    const auto off = norms(taken.variance.data(), reference.variance.values.data(), taken.variance.size());
    if (off.error >
        kVarianceGateFactor * verdict.gate * off.expected + square(verdict.gate) * std::sqrt(scale)) {
        verdict.failures.push_back(text("variance is off by ", off.ratio()));
    }
}

/// What the graph's stored signatures stand for.
std::string signed_faults(const Graph& graph) {
    const char* lost = graph.refined ? "the correction or a phase is missing or misplaced"
                                     : "a phase is missing from the mean";
    return text(graph.framed() ? "the frame's channels, matrix, range or place are misread, or " : "", lost);
}

bool all_finite(const std::vector<float>& values) {
    return std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); });
}

}  // namespace

Agreement compare(const Taken& taken, const Reference& reference, const Graph& graph,
                  std::optional<double> tolerance) {
    const auto& gates = precision_named(graph.precision);
    Agreement verdict;
    const double gain = std::max(1.0, double(reference.choice_gain));
    verdict.gate = tolerance.value_or(std::max(gates.l2_gate * gain, double(reference.gate_floor)));
    // std::max drops a NaN, so one in the reference would otherwise pass every gate.
    for (const auto& [name, values] : {std::pair{"dense", &taken.dense},
                                       {"variance", &taken.variance},
                                       {"the reference", &reference.dense.values},
                                       {"the reference", &reference.variance.values}}) {
        if (!all_finite(*values)) {
            verdict.failures.push_back(text(name, " holds NaN or infinity"));
            return verdict;
        }
    }
    if (!taken.dense.empty()) judge_dense(taken, reference, gates.noise_share, verdict);
    if (!taken.labels.empty()) judge_labels(taken, reference, gates.label_gate, verdict);
    const double on_labels = graph.framed() ? kFramedLabelSignatureGate : gates.label_signature_gate;
    const double signature_gate = taken.dense.empty() ? on_labels : kSignatureGate;
    if (verdict.edge_shift > signature_gate) {
        verdict.failures.push_back(text("edges are misaligned by ", *verdict.edge_shift, " px"));
    }
    if (verdict.phase_loss > signature_gate) verdict.failures.push_back(signed_faults(graph));
    if (!taken.variance.empty()) judge_variance(taken, reference, verdict);
    return verdict;
}

}  // namespace phasebake::detail
