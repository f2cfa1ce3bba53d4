#include "reference.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "pixels.hpp"
#include "text.hpp"

namespace phasebake::detail {
namespace {

constexpr std::int64_t kAny = -1;

/// A safetensors file is the length of a JSON header, the header, and little-endian arrays.
class Safetensors {
public:
    explicit Safetensors(const fs::path& path) : path_(path), content_(read_file(path)) {
        std::uint64_t length = 0;
        if (content_.size() < sizeof length) refuse("it has no header");
        std::memcpy(&length, content_.data(), sizeof length);
        if (length > content_.size() - sizeof length) refuse("its header is cut short");
        header_ = nlohmann::json::parse(content_.substr(sizeof length, length), nullptr, false);
        data_ = std::string_view(content_).substr(sizeof length + length);
    }

    bool has(const char* name) const { return header_.contains(name); }

    template <class T>
    Array<T> read(const char* name, const Shape& expected) const try {
        const auto& entry = header_.at(name);
        const char* dtype = std::is_same_v<T, float> ? "F32" : std::is_same_v<T, std::int32_t> ? "I32" : "U8";
        const auto shape = entry.at("shape").get<Shape>();
        const auto fits = [](auto side, auto wanted) {
            return side >= 0 && (wanted == kAny || side == wanted);
        };
        if (entry.at("dtype") != dtype ||
            !std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
            refuse(text(name, " has the wrong type or shape"));
        }
        const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
        double bytes = sizeof(T);
        for (const auto side : shape) bytes *= double(side);
        if (begin > end || end > data_.size() || double(end - begin) != bytes)
            refuse(text(name, " is cut short"));
        Array<T> array{shape, std::vector<T>((end - begin) / sizeof(T))};
        std::copy_n(data_.data() + begin, end - begin, reinterpret_cast<char*>(array.values.data()));
        return array;
    } catch (const nlohmann::json::exception&) {
        refuse(text(name, " is missing"));
    }

    Array<std::int32_t> read_indices(const char* name, std::size_t limit) const {
        auto indices = read<std::int32_t>(name, {kAny});
        const auto outside = [&](std::int32_t index) { return index < 0 || std::size_t(index) >= limit; };
        if (indices.values.empty() || std::any_of(indices.values.begin(), indices.values.end(), outside)) {
            refuse(text(name, " is empty or points outside the output"));
        }
        return indices;
    }

    [[noreturn]] void refuse(const std::string& cause) const {
        throw BundleError(text(path_, " does not fit its graph: ", cause, ". ", kRemedy));
    }

private:
    fs::path path_;
    std::string content_;
    nlohmann::json header_;
    std::string_view data_;
};

std::size_t area(const MapInfo& map) {
    return map.elements() / std::size_t(map.channels);
}

/// Each sample of each channel is the stored one at `index * small / full`, as in Python.
void append_enlarged(const Image& small, Size size, std::vector<std::uint8_t>& out) {
    const auto& form = record_of(small.order);
    const std::size_t from = small.size.width, to = size.width;
    for (const auto& plane : planes_of(small)) {
        const auto rows = plane.rows * size.height / small.size.height;
        for (std::size_t y = 0; y < rows; ++y) {
            const auto* row = plane.row(y * plane.rows / rows);
            for (std::size_t x = 0; x < to * form.pixel_bytes; ++x) {
                const bool chroma =
                    plane.start != small.pixels || (small.order == ChannelOrder::Yuyv && x % 2);
                const std::size_t step = form.pixel_bytes * (chroma ? 2 : 1);  // to the channel's next sample
                out.push_back(row[x / step * from / to * step + x % step]);
            }
        }
    }
}

/// A frame is stored smaller than the graph takes it.
Array<std::uint8_t> read_images(const Safetensors& file, const Graph& graph) {
    auto shape = frame_shape(graph.order, graph.input_size);
    const auto stored = file.read<std::uint8_t>("images", Shape(shape.size() + 1, kAny));
    if (stored.values.empty()) file.refuse("it holds no images");
    const auto rows = graph.order == ChannelOrder::Nv12 ? stored.shape[1] / 3 * 2 : stored.shape[1];
    const Size size{int(rows), int(stored.shape[2])};
    if (Shape(stored.shape.begin() + 1, stored.shape.end()) != frame_shape(graph.order, size) ||
        (size != graph.size && !graph.has_frame)) {
        file.refuse("images has the wrong type or shape");
    }
    shape.insert(shape.begin(), stored.shape[0]);
    Array<std::uint8_t> images{shape, {}};
    images.values.reserve(stored.length(0) * input_bytes(graph));
    for (std::size_t start = 0; start < stored.values.size();
         start += stored.values.size() / stored.length(0)) {
        append_enlarged({&stored.values[start], size, graph.order}, graph.input_size, images.values);
    }
    return images;
}

}  // namespace

Reference read_reference(const Manifest& manifest, const Graph& graph) {
    Reference reference;
    reference.images = read_images(Safetensors(manifest.file(graph.reference_input)), graph);
    const auto images = reference.images.shape[0];

    const Safetensors sample(manifest.file(graph.reference));
    if (graph.dense || graph.variance) {
        const auto first = graph.dense ? *graph.dense : *graph.variance;
        reference.positions =
            sample.read_indices("positions", std::min(area(first), area(graph.variance.value_or(first))));
        const auto n = reference.positions.shape[0];
        reference.dense = sample.read<float>("dense", {images, graph.dense ? first.channels : kAny, n});
        reference.signature_channels = sample.read_indices("signature_channels", reference.dense.length(1));
        const auto c = reference.signature_channels.shape[0];
        reference.shift_signatures = sample.read<float>("shift_signatures", {images, 2, c, n});
        reference.phase_signatures = sample.read<float>("phase_signatures", {images, kAny, c, n});
        if (graph.variance) reference.variance = sample.read<float>("variance", {images, n});
    }
    if (graph.labels) {
        reference.label_positions = sample.read_indices("label_positions", area(*graph.labels));
        const auto m = reference.label_positions.shape[0];
        reference.labels = sample.read<std::int32_t>("labels", {images, m});
        if (!graph.dense) {
            reference.shifted_labels = sample.read<std::int32_t>("shifted_labels", {images, 4, m});
            reference.dropped_labels = sample.read<std::int32_t>("dropped_labels", {images, kAny, m});
        }
    }
    if (sample.has("gate_floor")) reference.gate_floor = sample.read<float>("gate_floor", {1}).values[0];
    if (sample.has("choice_gain")) reference.choice_gain = sample.read<float>("choice_gain", {1}).values[0];
    return reference;
}

std::size_t count_logits(const Manifest& manifest) {
    const auto& graph = manifest.graphs[0];
    if (graph.dense) return std::size_t(graph.dense->channels);
    const Safetensors sample(manifest.file(graph.reference));
    const auto dense = sample.read<float>("dense", {kAny, kAny, kAny});
    if (dense.values.empty()) sample.refuse("dense is empty");
    return dense.length(1);
}

}  // namespace phasebake::detail
