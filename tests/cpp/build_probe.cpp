// Usage: build_probe BUNDLE. Builds and stores an engine for sm89, which TensorRT-RTX can do with no GPU.
#include <iostream>

#include "tensorrt/library.hpp"

using namespace phasebake;
using namespace phasebake::detail;

int main(int, char** argv) {
    const auto manifest = read_manifest(argv[1]);
    const auto& graph = manifest.find_graph({}, Backend::TensorRt);
    const Gpu gpu{"NVIDIA GeForce RTX 4090", 89};
    const EngineStore store(manifest, graph, {}, gpu, linked_tensorrt());
    std::cout << store.add(build_plan(manifest.graph_file(graph), graph, gpu), store.writable_folder())
                     .path.string();
}
