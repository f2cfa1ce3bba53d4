// Engines on disk, shared with Python: each is a plain plan with a JSON record beside it.
#pragma once

#include "manifest.hpp"

namespace phasebake::detail {

struct Gpu {
    std::string name;
    int capability = 0;  ///< 87 for compute capability 8.7.
};

struct TensorRtLibrary {
    std::string builder;  ///< "tensorrt" or "rtx".
    std::string version;

    /// Standard TensorRT tunes a plan for one model of GPU; TensorRT-RTX does not.
    bool standard() const { return builder != "rtx"; }
    /// TensorRT-RTX knows neither Jetson's GPUs, nor those of data centres after the A100.
    bool runs_on(const Gpu& gpu) const {
        return standard() || (gpu.capability != 87 && (gpu.capability < 90 || gpu.capability >= 120));
    }
};

struct Engine {
    fs::path path;
    std::string plan;  ///< The very bytes whose SHA-256 matched the record.
    bool holds_host_code = false;
};

/// A search gives the best engine, or else the reason why each candidate does not fit.
struct EngineSearch {
    std::optional<Engine> engine;
    std::vector<std::string> refusals;
};

class EngineStore {
public:
    EngineStore(const Manifest& manifest, const Graph& graph, const Options& options, Gpu gpu,
                TensorRtLibrary library);

    EngineSearch find() const;
    /// The folder for a new engine, made now so that a long build is not lost to one that is read-only.
    fs::path writable_folder() const;
    Engine add(std::string plan, const fs::path& folder) const;

private:
    struct Record;

    std::vector<fs::path> folders() const;
    std::vector<Record> candidates() const;
    std::optional<std::string> misfit(const Record& record) const;

    const Manifest& manifest_;
    const Graph& graph_;
    Options options_;
    Gpu gpu_;
    TensorRtLibrary library_;
    std::string digest_;
};

}  // namespace phasebake::detail
