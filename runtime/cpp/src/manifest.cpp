// Parse manifest.json. Buffers are sized from it, so every number in it is checked.
#include "manifest.hpp"

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>

#include "pixels.hpp"
#include "precisions.hpp"
#include "text.hpp"

namespace phasebake::detail {
namespace {

using nlohmann::json;

constexpr int kNewestFormat = 4;
constexpr double kMostElements = 1e12;

struct Malformed : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <class T>
T field(const json& record, const char* key) {
    try {
        return record.at(key).get<T>();
    } catch (const json::exception&) {
        throw Malformed(text(key, " is missing or has the wrong type"));
    }
}

bool has(const json& record, const char* key) {
    return record.contains(key) && !record[key].is_null();
}

int positive(const json& value, const char* key) {
    if (!value.is_number_integer() || value < 1 || value > INT_MAX) {
        throw Malformed(text(key, " must be a positive whole number"));
    }
    return value.get<int>();
}

std::string one_of(const json& record, const char* key, const std::vector<std::string>& choices) {
    auto value = field<std::string>(record, key);
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
        throw Malformed(text(key, " is '", value, "', not one of ", join(choices)));
    }
    return value;
}

/// The row of a table that a field names.
template <class Table>
auto row_named(const json& record, const char* key, const Table& table) {
    std::vector<std::string> names;
    for (const auto& row : table) names.emplace_back(row.name);
    return table[std::find(names.begin(), names.end(), one_of(record, key, names)) - names.begin()];
}

Shape read_shape(const json& record, const char* key, std::size_t rank) {
    Shape shape;
    double elements = 1;
    for (const auto& side : field<json::array_t>(record, key)) {
        elements *= double(shape.emplace_back(positive(side, key)));
    }
    if (shape.size() != rank || elements > kMostElements) {
        throw Malformed(text(key, " cannot be [", join(shape), "]"));
    }
    return shape;
}

Size read_size(const json& record, const char* key) {
    const auto sides = read_shape(record, key, 2);
    return {int(sides[0]), int(sides[1])};
}

TensorSpec read_input(const json& record, const Graph& graph) {
    const bool planar = one_of(record, "dtype", {"uint8", "float32"}) == "float32";
    const auto size = graph.input_size;
    const auto own = planar ? Shape{3, size.height, size.width} : frame_shape(graph.order, size);
    const auto shape = read_shape(record, "shape", graph.order == ChannelOrder::Nv12 ? 3 : 4);
    if (shape[0] != graph.batch || Shape(shape.begin() + 1, shape.end()) != own ||
        (planar && graph.order != ChannelOrder::Rgb) || graph.order == ChannelOrder::FloatNchw) {
        throw Malformed(text("the input of ", graph.path, " does not match its size, pixels and batch"));
    }
    const MapInfo bytes{DataType::Uint8, record_of(graph.order).pixel_bytes, {int(shape[1]), size.width}};
    return {field<std::string>(record, "name"), shape, planar ? MapInfo{DataType::Float32, 3, size} : bytes};
}

void add_output(const json& record, Graph& graph) {
    const auto name = one_of(record, "name", {"dense", "labels", "variance"});
    const bool dense = name == "dense", labels = name == "labels";
    const auto dtype =
        labels ? one_of(record, "dtype", {"uint8", "int32"}) : one_of(record, "dtype", {"float32"});
    const auto type = !labels ? DataType::Float32 : dtype == "uint8" ? DataType::Uint8 : DataType::Int32;
    const auto shape = read_shape(record, "shape", dense ? 4 : 3);
    auto& map = dense ? graph.dense : labels ? graph.labels : graph.variance;
    if (map || shape[0] != graph.batch) {
        throw Malformed(text("the output ", name, " of ", graph.path, " is repeated or has another batch"));
    }
    map = MapInfo{type, dense ? int(shape[1]) : 1, {int(shape.end()[-2]), int(shape.back())}};
    const auto destination = dense ? &Outputs::dense : labels ? &Outputs::labels : &Outputs::variance;
    graph.outputs.push_back({name, shape, *map, destination});
}

Graph read_graph(const json& record) {
    Graph graph;
    graph.path = field<std::string>(record, "path");
    graph.weights = field<std::vector<std::string>>(record, "weights");
    graph.reference_input = field<std::string>(record, "reference_input");
    graph.reference = field<std::string>(record, "reference");
    graph.k = positive(field<json>(record, "k"), "k");
    graph.batch = positive(field<json>(record, "batch"), "batch");
    graph.variable_batch = has(record, "variable_batch") && field<bool>(record, "variable_batch");
    graph.size = read_size(record, "size");
    graph.has_frame = has(record, "frame");
    graph.input_size = graph.has_frame ? read_size(record, "frame") : graph.size;
    if (has(record, "pixels")) graph.order = row_named(record, "pixels", kOrders).id;
    if (record_of(graph.order).is_yuv()) graph.yuv = row_named(record, "yuv", kYuvCodings).id;
    graph.precision = row_named(record, "precision", kPrecisions).name;
    graph.target = one_of(record, "target", {"portable", "ort"});
    graph.largest_tensor = field<std::int64_t>(record, "largest_tensor");
    graph.attention_blocks = field<int>(record, "attention_blocks");
    graph.refined = has(record, "refine");
    graph.input = read_input(field<json>(record, "input"), graph);
    for (const auto& output : field<json::array_t>(record, "outputs")) add_output(output, graph);
    if (graph.outputs.empty()) throw Malformed(text(graph.path, " has no outputs"));
    return graph;
}

/// No checksum covers the manifest, so its fields are held against each other.
void check_outputs(const Manifest& manifest, const Graph& graph) {
    const int stride = graph.stride;
    const Size size{(graph.input_size.height - 1) / stride + 1, (graph.input_size.width - 1) / stride + 1};
    for (const auto& map : {graph.dense, graph.labels, graph.variance}) {
        if (map && map->size != size) {
            throw Malformed(
                text("an output_stride of ", stride, " gives ", size, ", and ", graph.path, " does not"));
        }
    }
    const int names = int(manifest.class_names.size());
    if ((graph.labels || names) && manifest.task != "segmentation") {
        throw Malformed(text("its task is ", manifest.task, ", and its outputs are those of segmentation"));
    }
    // Each image's share of a buffer is found from the first graph's outputs.
    const auto kinds = [](const Graph& own) {
        return std::tuple(!own.labels, !own.dense, !own.variance, own.batch);
    };
    if (kinds(graph) != kinds(manifest.graphs[0]))
        throw Malformed("its graphs differ in their outputs or batch");
    // One logit means two classes.
    if (names && graph.dense && std::max(2, names) != std::max(2, graph.dense->channels)) {
        throw Malformed(text("it names ", names, " classes, and the model has ", graph.dense->channels));
    }
}

void read_classes(const json& model, Manifest& manifest) {
    auto& names = manifest.class_names;
    if (has(model, "class_names")) names = field<std::vector<std::string>>(model, "class_names");
    if (!has(model, "labelling") || !has(model["labelling"], "colours")) return;
    for (const auto& colour : field<json::array_t>(model["labelling"], "colours")) {
        auto& chosen = manifest.class_colours.emplace_back();
        if (colour.is_null()) continue;
        chosen = colour.get<std::array<std::uint8_t, 3>>();
        if (json(*chosen) != colour) throw Malformed("a class's colour is not three bytes");
    }
}

Manifest read_fields(const json& record, const fs::path& root) {
    positive(field<json>(record, "format_version"), "format_version");
    one_of(record, "channel_order", {"RGB"});
    Manifest manifest;
    manifest.root = root;
    manifest.precision = row_named(record, "precision", kPrecisions).name;
    const auto model = field<json>(record, "model");
    manifest.task = one_of(model, "task", {"segmentation", "depth", "descriptors", "dense"});
    read_classes(model, manifest);
    if (has(model, "bit_depth")) {
        manifest.bit_depth = field<int>(model, "bit_depth");
        if (manifest.bit_depth < 8 || manifest.bit_depth > 16)
            throw Malformed("bit_depth is not from 8 to 16");
    }
    for (const auto& graph : field<json::array_t>(record, "graphs")) {
        if (!has(graph, "rolling_phase")) manifest.graphs.push_back(read_graph(graph));
    }
    if (manifest.graphs.empty()) throw Malformed("it lists no graphs");
    const int stride = positive(field<json>(record, "output_stride"), "output_stride");
    using Paths = std::vector<std::string>;
    const auto unchecked = has(record, "unchecked") ? field<Paths>(record, "unchecked") : Paths{};
    for (auto& graph : manifest.graphs) {
        graph.stride = stride;
        check_outputs(manifest, graph);
        graph.unchecked = std::count(unchecked.begin(), unchecked.end(), graph.path) > 0;
    }
    for (const auto& [name, entry] : field<json::object_t>(record, "files")) {
        manifest.files[name] = {field<std::string>(entry, "sha256"), field<std::uintmax_t>(entry, "bytes")};
    }
    return manifest;
}

}  // namespace

Shape frame_shape(ChannelOrder order, Size size) {
    const auto& form = record_of(order);
    if (!form.can_have(size)) return {};
    if (order == ChannelOrder::Nv12) return {std::int64_t(size.height) / 2 * 3, size.width};
    return {size.height, size.width, form.pixel_bytes};
}

std::string Graph::label() const {
    return text("K=", k, " ", size, " ", precision, " ", target);
}

Manifest read_manifest(const fs::path& root) {
    const auto path = root / "manifest.json";
    if (!fs::is_regular_file(path)) {
        const char* cause = fs::is_directory(root) ? "it has no manifest.json" : "there is no such folder";
        throw BundleError(
            text(root, " is not a bundle: ", cause, ". Give the folder that `phasebake export` wrote."));
    }
    const auto damaged = [&](const std::exception& error) {
        return BundleError(text(path, " is damaged: ", error.what(), ". ", kRemedy));
    };
    try {
        const auto record = json::parse(read_file(path));
        if (!has(record, "format") || record["format"] != "phasebake-bundle") {
            throw BundleError(text(path, " is not a phasebake manifest."));
        }
        if (const auto version = field<json>(record, "format_version");
            version.is_number_integer() && version > kNewestFormat) {
            throw BundleError(text(root, " is a newer bundle (format ", version.dump(),
                                   "); this phasebake reads up to format ", kNewestFormat,
                                   ". Upgrade phasebake."));
        }
        return read_fields(record, root);
    } catch (const json::exception& error) {
        throw damaged(error);
    } catch (const Malformed& error) {
        throw damaged(error);
    }
}

}  // namespace phasebake::detail
