// Find a graph in a manifest, and its files on disk.
#include <algorithm>
#include <set>

#include "backends.hpp"
#include "manifest.hpp"
#include "precisions.hpp"

namespace phasebake::detail {
namespace {

constexpr int kDefaultK = 4;

template <class T>
bool contains(const std::vector<T>& values, const T& value) {
    return std::find(values.begin(), values.end(), value) != values.end();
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
        const auto advice = contains(std::vector{1, 2, 4, 8, 16}, k)
                                ? text("Export with --k ", k, " to get it.")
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

}  // namespace phasebake::detail
