// Run frames that are not a graph's own: fit them to it on the host, and bring its maps back onto them.
#pragma once

#include "../session.hpp"
#include "geometry.hpp"
#include "resampler.hpp"
#include "scaler.hpp"

namespace phasebake::detail {

class Framer {
public:
    Framer(const Graph& graph, bool native_grid) : graph_(graph), native_grid_(native_grid) {}

    Framing framing(Size image) const { return {image, graph_.input_size, graph_.stride, native_grid_}; }
    /// The images and the buffers are in host memory.
    void run(Session& session, const Request& request);

private:
    Image fit(const Image& image, int slot);
    void restore(const Framing& framing, const Outputs& held, const Outputs& results);

    const Graph& graph_;
    bool native_grid_;
    Scaler scaler_;
    Resampler resampler_;
    std::vector<std::uint8_t> rgb_, inputs_;
    std::vector<Image> fitted_;
};

}  // namespace phasebake::detail
