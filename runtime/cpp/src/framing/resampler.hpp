// Bring a graph's maps onto the frame, bilinearly, as runtime/geometry/resampling.py does.
#pragma once

#include <vector>

#include "geometry.hpp"

namespace phasebake::detail {

/// Each output is `(1 - share) * source[low] + share * source[high]`.
struct Axis {
    void fit(const Framing::Side& side);

    /// Neighbouring outputs that lie between the same two samples.
    struct Run {
        int low, high, begin, end;
    };
    int samples = 0;
    std::vector<Run> runs;
    std::vector<int> lows, highs;
    std::vector<float> shares;
};

/// Its memory only grows, so a frame of a size that it has met allocates nothing.
class Resampler {
public:
    /// `channels` is how many logits `labels` may be given.
    void start(const Framing& framing, int channels);

    void maps(const float* held, int channels, float* result);
    /// The argmax of the resampled logits or, with none, the weighted vote of the four nearest labels.
    template <class Label>
    void labels(const Label* held, const float* logits, int channels, Label* result);

private:
    /// A class's scores at a cell's corners: top left, top right, bottom left, bottom right.
    using Corners = float __attribute__((vector_size(16)));
    struct Rival {
        Corners lead;
        int label;
    };

    /// A cell whose corners differ in their labels.
    struct Border {
        Corners leader;  ///< The logits of `label`, which wins at the first corner.
        Axis::Run columns;
        int label;
        int rivals;  ///< How many classes may win in it.
    };

    struct RowPair;

    void find_rivals(const RowPair& logits, int channels);
    void weigh_logits(const RowPair& logits, int channels, std::size_t border);
    template <class Label>
    void weigh_votes(const Label* top, const Label* bottom, const Axis::Run& columns);
    template <class Label>
    void decide(const Axis::Run& rows, const Axis::Run& columns, Label* result) const;

    Axis rows_, columns_;
    std::vector<float> wide_;      ///< Two of the graph's rows, at the result's width.
    std::vector<Border> borders_;  ///< In one row of cells.
    std::vector<int> found_;       ///< [borders, channels]: the labels of their rivals.
    std::vector<Rival> rivals_;    ///< In one cell.
};

}  // namespace phasebake::detail
