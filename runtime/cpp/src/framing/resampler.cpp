#include "resampler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace phasebake::detail {

constexpr int kAhead = 4;  // classes

/// Two rows of the logits.
struct Resampler::RowPair {
    const float *top, *bottom;
    std::size_t area;

    RowPair of(int label) const { return {top + label * area, bottom + label * area, area}; }
    Corners at(const Axis::Run& columns) const {
        return Corners{top[columns.low], top[columns.high], bottom[columns.low], bottom[columns.high]};
    }
};

void Axis::fit(const Framing::Side& side) {
    samples = side.held;
    runs.clear();
    lows.resize(side.cells);
    highs.resize(side.cells);
    shares.resize(side.cells);
    for (int index = 0; index < side.cells; ++index) {
        // Rounded, so that a centre that only float error moves off a sample lands on it.
        const double centre = std::rint(((index + 0.5) * side.span / side.cells - 0.5) * 1e6) / 1e6;
        const double place = std::clamp(centre, 0.0, samples - 1.0);
        const int low = lows[index] = int(place);
        highs[index] = low + (place > low);
        shares[index] = float(place - low);
        if (runs.empty() || runs.back().low != low) runs.push_back({low, low, index, index});
        runs.back().high = highs[index];
        runs.back().end = index + 1;
    }
}

void Resampler::start(const Framing& framing, int channels) {
    rows_.fit(framing.down);
    columns_.fit(framing.across);
    wide_.resize(2 * columns_.shares.size());
    borders_.reserve(columns_.runs.size());
    found_.resize(columns_.runs.size() * channels);
    rivals_.reserve(std::max(4, channels));
}

void Resampler::maps(const float* held, int channels, float* result) {
    const std::size_t width = columns_.shares.size(), held_width = columns_.samples;
    for (int channel = 0; channel < channels; ++channel, held += rows_.samples * held_width) {
        int widened[2] = {-1, -1};
        const auto wide = [&](int y) {
            float* values = &wide_[y % 2 * width];
            if (std::exchange(widened[y % 2], y) == y) return values;
            const float *row = held + y * held_width, *shares = columns_.shares.data();
            const int *lows = columns_.lows.data(), *highs = columns_.highs.data();
            for (std::size_t x = 0; x < width; ++x) {
                values[x] = (1 - shares[x]) * row[lows[x]] + shares[x] * row[highs[x]];
            }
            return values;
        };
        for (std::size_t y = 0; y < rows_.shares.size(); ++y, result += width) {
            const float *top = wide(rows_.lows[y]), *bottom = wide(rows_.highs[y]), share = rows_.shares[y];
            for (std::size_t x = 0; x < width; ++x) result[x] = (1 - share) * top[x] + share * bottom[x];
        }
    }
}

template <class Label>
void Resampler::labels(const Label* held, const float* logits, int channels, Label* result) {
    const std::size_t width = columns_.shares.size(), held_width = columns_.samples;
    const int* lows = columns_.lows.data();
    for (const auto& rows : rows_.runs) {
        const Label *top = held + rows.low * held_width, *bottom = held + rows.high * held_width;
        Label* first = result + rows.begin * width;
        for (std::size_t x = 0; x < width; ++x) first[x] = top[lows[x]];
        for (int y = rows.begin + 1; y < rows.end; ++y) std::copy_n(first, width, result + y * width);

        // A class that wins at all four corners wins between them, so only class borders cost anything.
        borders_.clear();
        for (const auto& columns : columns_.runs) {
            const Label own = top[columns.low];
            if (own == top[columns.high] && own == bottom[columns.low] && own == bottom[columns.high])
                continue;
            borders_.push_back({Corners{}, columns, own, 0});
        }
        RowPair pair{};
        if (logits) {
            pair = {logits + (top - held), logits + (bottom - held), rows_.samples * held_width};
            find_rivals(pair, channels);
        }
        for (std::size_t index = 0; index < borders_.size(); ++index) {
            rivals_.clear();
            logits ? weigh_logits(pair, channels, index) : weigh_votes(top, bottom, borders_[index].columns);
            decide(rows, borders_[index].columns, result);
        }
    }
}

/// A class that is behind another at all four corners wins nowhere between them. A class at a time, since
/// the logits are far larger than the CPU's cache.
void Resampler::find_rivals(const RowPair& logits, int channels) {
    for (auto& border : borders_)
        border.leader = logits.of(std::clamp(border.label, 0, channels - 1)).at(border.columns);
    for (int label = 0; label < channels; ++label) {
        const RowPair own = logits.of(label), soon = logits.of(std::min(label + kAhead, channels - 1));
        int* found = found_.data();
        for (auto& border : borders_) {
            __builtin_prefetch(soon.bottom + border.columns.low);
            const auto ahead = own.at(border.columns) >= border.leader;
            std::uint64_t halves[2];
            std::memcpy(halves, &ahead, sizeof halves);
            if (halves[0] | halves[1]) found[border.rivals++] = label;
            found += channels;
        }
    }
}

void Resampler::weigh_logits(const RowPair& logits, int channels, std::size_t index) {
    const auto& border = borders_[index];
    if (channels == 1) return rivals_.assign({{Corners{}, 0}, {border.leader, 1}});
    for (int rival = 0; rival < border.rivals; ++rival) {
        const int label = found_[index * channels + rival];
        rivals_.push_back({logits.of(label).at(border.columns) - border.leader, label});
    }
}

template <class Label>
void Resampler::weigh_votes(const Label* top, const Label* bottom, const Axis::Run& columns) {
    const std::array<Label, 4> near{top[columns.low], top[columns.high], bottom[columns.low],
                                    bottom[columns.high]};
    auto labels = near;
    std::sort(labels.begin(), labels.end());
    std::for_each(labels.begin(), std::unique(labels.begin(), labels.end()), [&](Label label) {
        const auto vote = [&](int corner) { return float(near[corner] == label); };
        rivals_.push_back({Corners{vote(0), vote(1), vote(2), vote(3)}, label});
    });
}

template <class Label>
void Resampler::decide(const Axis::Run& rows, const Axis::Run& columns, Label* result) const {
    const std::size_t width = columns_.shares.size();
    for (int y = rows.begin; y < rows.end; ++y) {
        for (int x = columns.begin; x < columns.end; ++x) {
            const float further = columns_.shares[x], lower = rows_.shares[y];
            float best = -std::numeric_limits<float>::infinity();
            int winner = result[y * width + x];
            for (const auto& [lead, label] : rivals_) {
                const float top = lead[0] + (lead[1] - lead[0]) * further;
                const float bottom = lead[2] + (lead[3] - lead[2]) * further;
                const float score = top + (bottom - top) * lower;
                winner = score > best ? label : winner;
                best = std::max(best, score);
            }
            result[y * width + x] = Label(winner);
        }
    }
}

template void Resampler::labels(const std::uint8_t*, const float*, int, std::uint8_t*);
template void Resampler::labels(const std::int32_t*, const float*, int, std::int32_t*);

}  // namespace phasebake::detail
