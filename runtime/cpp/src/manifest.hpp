// The part of manifest.json that this library uses. runtime/bundle/manifest.py is the schema.
#pragma once

#include <cstdint>
#include <map>
#include <phasebake/phasebake.hpp>
#include <string>
#include <vector>

#include "files.hpp"

namespace phasebake::detail {

using Shape = std::vector<std::int64_t>;

inline constexpr const char* kRemedy = "Copy the bundle again, or export it again.";

struct TensorSpec {
    std::string name;
    Shape shape;
    MapInfo map;                             ///< One image's share of the tensor.
    Buffer Outputs::*destination = nullptr;  ///< For an output, which of the caller's buffers takes it.

    std::size_t bytes() const { return map.bytes() * std::size_t(shape[0]); }
    Shape shape_for(std::int64_t images) const {
        auto own = shape;
        own[0] = images;
        return own;
    }
};

struct Graph : GraphInfo {
    std::string path;
    std::vector<std::string> weights;
    std::string reference_input;
    std::string reference;
    std::string target;
    TensorSpec input;
    std::vector<TensorSpec> outputs;
    std::int64_t largest_tensor = 0;
    int stride = 1;  ///< Of its maps.
    int attention_blocks = 0;
    bool refined = false;
    bool has_frame = false;
    bool unchecked = false;  ///< The export had too little memory to check it.

    std::string label() const;
    /// It scales its input, converts its colours, or both.
    bool framed() const { return has_frame || order != ChannelOrder::Rgb; }
    /// The input is float32 [N, 3, H, W], and not an image's own bytes.
    bool planar() const { return input.map.type == DataType::Float32; }
    /// The batch that a call with this many images runs.
    int batch_for(int images) const { return variable_batch ? images : batch; }
};

struct FileEntry {
    std::string sha256;
    std::uintmax_t bytes = 0;
};

struct Manifest {
    fs::path root;
    std::string task;
    std::vector<std::string> class_names;
    std::vector<std::optional<std::array<std::uint8_t, 3>>> class_colours;
    std::optional<int> bit_depth;
    std::string precision;
    std::vector<Graph> graphs;  ///< Without the single-phase graphs of rolling mode.
    std::map<std::string, FileEntry> files;

    std::vector<int> ks() const;
    std::vector<Size> sizes() const;
    const Graph& find_graph(const Options& options, Backend backend) const;

    /// The path of a file whose SHA-256 matches the manifest.
    fs::path file(const std::string& name) const;
    fs::path graph_file(const Graph& graph) const;
    /// Identifies a graph together with its weights.
    std::string graph_digest(const Graph& graph) const;
};

/// Of one image's bytes in a graph's input, or empty if that form has no frame of that size.
Shape frame_shape(ChannelOrder order, Size size);

Manifest read_manifest(const fs::path& root);

}  // namespace phasebake::detail
