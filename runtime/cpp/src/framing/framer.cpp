#include "framer.hpp"

#include <algorithm>

namespace phasebake::detail {

void Framer::run(Session& session, const Request& request) {
    const bool resamples =
        std::any_of(request.images, request.images + request.count, [&](const Image& image) {
            const auto own = framing(image.size);
            return !own.down.crops() || !own.across.crops();
        });
    Outputs room, results = request.outputs;
    for (std::size_t index = 0; index < graph_.outputs.size(); ++index) {
        const auto output = graph_.outputs[index].destination;
        const bool decides_labels = output == &Outputs::dense && results.labels.data && resamples;
        if ((results.*output).data || decides_labels) (room.*output).data = session.room_for(index);
    }
    const int at_once = session.images_at_once();
    fitted_.resize(at_once);
    inputs_.resize(at_once * input_bytes(graph_));
    for (int first = 0; first < request.count; first += at_once) {
        const int count = std::min(at_once, request.count - first);
        for (int slot = 0; slot < count; ++slot) fitted_[slot] = fit(request.images[first + slot], slot);
        session.run({fitted_.data(), count, room});
        Outputs held = room;
        for (int slot = 0; slot < count; ++slot) {
            const auto own = framing(request.images[first + slot].size);
            restore(own, held, results);
            held = after(held, {graph_.labels, graph_.dense, graph_.variance});
            results = after(results, own.maps(graph_));
        }
    }
}

Image Framer::fit(const Image& image, int slot) {
    if (!needs_fitting(image, graph_)) return image;
    auto* input = &inputs_[slot * input_bytes(graph_)];
    const auto size = graph_.input_size;
    const bool encodes = graph_.order != ChannelOrder::Rgb;
    if (encodes) rgb_.resize(3 * std::size_t(size.height) * size.width);
    scaler_.fit(image, framing(image.size).scaled(), size, encodes ? rgb_.data() : input);
    if (encodes) encode(rgb_.data(), graph_, input);
    return input_at(input, graph_);
}

void Framer::restore(const Framing& framing, const Outputs& held, const Outputs& results) {
    const int channels = graph_.dense ? graph_.dense->channels : 0;
    const auto floats = [](const Buffer& buffer) { return static_cast<float*>(buffer.data); };
    resampler_.start(framing, channels);
    if (results.dense.data) resampler_.maps(floats(held.dense), channels, floats(results.dense));
    if (results.variance.data) resampler_.maps(floats(held.variance), 1, floats(results.variance));
    if (!results.labels.data) return;
    const auto restore_labels = [&](auto* labels) {
        resampler_.labels(labels, floats(held.dense), channels,
                          static_cast<decltype(labels)>(results.labels.data));
    };
    if (graph_.labels->type == DataType::Uint8)
        return restore_labels(static_cast<std::uint8_t*>(held.labels.data));
    restore_labels(static_cast<std::int32_t*>(held.labels.data));
}

}  // namespace phasebake::detail
