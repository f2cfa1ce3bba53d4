// Open a bundle, check its files, and find a graph in it.
#include <algorithm>
#include <set>

#include "backends.hpp"
#include "manifest.hpp"
#include "precisions.hpp"
#include "text.hpp"

namespace phasebake {
namespace detail {
namespace {

constexpr int kDefaultK = 4;

template <class T>
bool contains(const std::vector<T>& values, const T& value) {
    return std::find(values.begin(), values.end(), value) != values.end();
}

void check_present(const Manifest& manifest, const std::string& name) {
    const auto path = manifest.root / name;
    const auto inside = fs::weakly_canonical(path).lexically_relative(manifest.root);
    if (name.find('\0') != std::string::npos || fs::path(name).is_absolute() || inside.empty() ||
        *inside.begin() == "..") {
        throw BundleError(text("The manifest names '", name.c_str(), "', which is outside the bundle ",
                               manifest.root, "."));
    }
    const auto entry = manifest.files.find(name);
    if (entry == manifest.files.end()) {
        throw BundleError(text("The manifest is damaged: it has no checksum for ", name, ". ", kRemedy));
    }
    if (!fs::is_regular_file(path)) {
        throw BundleError(text("The bundle is incomplete: ", path, " is missing. ", kRemedy));
    }
    if (const auto length = fs::file_size(path); length != entry->second.bytes) {
        throw BundleError(
            text(path, " is damaged: it has ", length, " bytes, not ", entry->second.bytes, ". ", kRemedy));
    }
}

Manifest open_bundle(const fs::path& folder) try {
    auto manifest = read_manifest(fs::weakly_canonical(fs::absolute(folder)));
    std::set<std::string> names;
    for (const auto& file : manifest.files) names.insert(file.first);
    for (const auto& graph : manifest.graphs) {
        names.insert({graph.path, graph.reference_input, graph.reference});
        names.insert(graph.weights.begin(), graph.weights.end());
    }
    for (const auto& name : names) check_present(manifest, name);
    return manifest;
} catch (const fs::filesystem_error& error) {
    throw BundleError(text("Cannot open the bundle '", folder, "': ", error.code().message(), "."));
}

}  // namespace

std::vector<int> Manifest::ks() const {
    std::set<int> held;
    for (const auto& graph : graphs) held.insert(graph.k);
    return {held.begin(), held.end()};
}

std::vector<Size> Manifest::sizes() const {
    std::vector<Size> held;
    for (const auto& graph : graphs) {
        if (!contains(held, graph.size)) held.push_back(graph.size);
    }
    return held;
}

const Graph& Manifest::find_graph(const Options& options, Backend backend) const {
    const int k = options.k.value_or(contains(ks(), kDefaultK) ? kDefaultK : ks().back());
    const Size size = options.size.value_or(graphs[0].size);
    if (!contains(ks(), k)) {
        const auto advice = contains(std::vector{1, 2, 4, 8, 16}, k) ? text("Export with --k ", k, " to get it.")
                                                                     : "An export's --k is 1, 2, 4, 8 or 16.";
        throw InputError(text("The bundle has no K=", k, "; it has K = ", join(ks()), ". ", advice));
    }
    if (!contains(sizes(), size)) {
        throw InputError(text("The bundle has no size ", size, "; it has ", join(sizes()), "."));
    }
    const bool as_exported = record_of(backend).on_gpu || is_quantized(precision);
    const auto wanted = options.precision.value_or(as_exported ? precision : kFp32.name);
    // ONNX Runtime also runs portable graphs, so one stands in where there is no `ort` graph.
    // A quantized ort graph is the CPUs', and has nodes that CUDA lacks.
    const bool quantized_on_gpu = record_of(backend).on_gpu && wanted == precision && is_quantized(precision);
    const std::string target = quantized_on_gpu ? "portable" : record_of(backend).target;
    const Graph* found = nullptr;
    std::set<std::string> held;
    for (const auto& graph : graphs) {
        if (graph.k != k || graph.size != size || (graph.target != target && graph.target != "portable"))
            continue;
        held.insert(graph.precision);
        if (graph.precision == wanted && (!found || graph.target == target)) found = &graph;
    }
    if (!found) {
        throw InputError(
            text("The bundle has no ", wanted, " graph for this backend; it has ", join(held), "."));
    }
    return *found;
}

fs::path Manifest::file(const std::string& name) const {
    auto path = root / name;
    if (file_sha256(path) != files.at(name).sha256) {
        throw BundleError(text(path, " is damaged: its SHA-256 is not the manifest's. ", kRemedy));
    }
    return path;
}

fs::path Manifest::graph_file(const Graph& graph) const {
    for (const auto& name : graph.weights) file(name);
    return file(graph.path);
}

std::string Manifest::graph_digest(const Graph& graph) const {
    auto digests = files.at(graph.path).sha256;
    for (const auto& name : graph.weights) digests += "\n" + files.at(name).sha256;
    return sha256(digests);
}

}  // namespace detail

Bundle::Bundle(const std::filesystem::path& folder)
    : manifest_(std::make_shared<detail::Manifest>(detail::open_bundle(folder))) {}

std::vector<int> Bundle::ks() const {
    return manifest_->ks();
}

std::vector<Size> Bundle::sizes() const {
    return manifest_->sizes();
}

const std::string& Bundle::task() const {
    return manifest_->task;
}

const std::vector<std::string>& Bundle::class_names() const {
    return manifest_->class_names;
}

std::optional<int> Bundle::bit_depth() const {
    return manifest_->bit_depth;
}

void Bundle::verify() const {
    for (const auto& file : manifest_->files) manifest_->file(file.first);
}

}  // namespace phasebake
