// Usage: store_probe find|trust|add BUNDLE GPU_NAME CAPABILITY BUILDER VERSION [CACHE_DIR]
// The engine store, for a GPU and a library that need not exist. `trust` finds with host code allowed.
#include <iostream>

#include "engine_store.hpp"

using namespace phasebake;
using namespace phasebake::detail;

int main(int argc, char** argv) {
    const std::string action = argv[1];
    const auto manifest = read_manifest(argv[2]);
    Options options;
    options.allow_host_code = action == "trust";
    if (argc > 7) options.cache_dir = argv[7];
    const auto& graph = manifest.find_graph(options, Backend::TensorRt);
    const EngineStore store(manifest, graph, options, {argv[3], std::stoi(argv[4])}, {argv[5], argv[6]});
    const auto search =
        action == "add" ? EngineSearch{store.add("a plan", store.writable_folder()), {}} : store.find();
    if (search.engine) std::cout << search.engine->path.string();
    for (const auto& refusal : search.refusals) std::cerr << refusal << '\n';
}
