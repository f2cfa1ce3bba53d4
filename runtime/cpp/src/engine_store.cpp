// runtime/bundle/engine_store.py defines the records, and which engines fit.
#include "engine_store.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <tuple>

#include "atomic_write.hpp"
#include "text.hpp"

namespace phasebake::detail {
namespace {

using nlohmann::json;

constexpr const char* kFormat = "phasebake-engine";
constexpr int kFormatVersion = 1;
constexpr const char* kAnyAmpereOrLater = "sm80+";

std::string this_platform() {
    utsname system{};
    uname(&system);
    auto platform = text(system.sysname, "-", system.machine);
    for (auto& letter : platform) letter = char(std::tolower(static_cast<unsigned char>(letter)));
    return platform;
}

/// Negative if `built` is older. Only the parts that both have count: Python calls 10.3.0.30 "10.3.0".
int compare_versions(const std::string& built, const std::string& installed) {
    std::istringstream left(built), right(installed);
    int a = 0, b = 0, parts = 0;
    for (; left >> a && right >> b; left.ignore(), right.ignore(), ++parts) {
        if (a != b) return a < b ? -1 : 1;
    }
    return parts < 3 ? 1 : 0;
}

std::vector<fs::path> record_paths(const fs::path& folder) {
    std::vector<fs::path> paths;
    std::error_code unreadable;
    for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
        const auto& path = entry.path();
        if (path.extension() == ".json" && path.filename().native()[0] != '.') paths.push_back(path);
    }
    std::sort(paths.begin(), paths.end());
    return paths;
}

}  // namespace

struct EngineStore::Record {
    fs::path plan;
    std::string graph, graph_digest, builder, version, platform, gpu, sha256;
    std::optional<std::string> gpu_name;
    bool version_compatible = false;

    /// A record that cannot be read is a cache miss: building again replaces it.
    static std::optional<Record> read(const fs::path& path) try {
        const auto fields = json::parse(read_file(path));
        Record record;
        record.plan = fs::path(path).replace_extension(".plan");
        if (fields.at("format") != kFormat || fields.at("format_version") != kFormatVersion ||
            !fs::is_regular_file(record.plan)) {
            return std::nullopt;
        }
        fields.at("graph").get_to(record.graph);
        fields.at("graph_digest").get_to(record.graph_digest);
        fields.at("builder").get_to(record.builder);
        fields.at("version").get_to(record.version);
        fields.at("platform").get_to(record.platform);
        fields.at("gpu").get_to(record.gpu);
        fields.at("sha256").get_to(record.sha256);
        fields.at("version_compatible").get_to(record.version_compatible);
        if (!fields.at("gpu_name").is_null()) record.gpu_name = fields["gpu_name"].get<std::string>();
        return record;
    } catch (const json::exception&) {
        return std::nullopt;
    } catch (const std::runtime_error&) {
        return std::nullopt;
    }
};

EngineStore::EngineStore(const Manifest& manifest, const Graph& graph, const Options& options, Gpu gpu,
                         TensorRtLibrary library)
    : manifest_(manifest),
      graph_(graph),
      options_(options),
      gpu_(std::move(gpu)),
      library_(std::move(library)),
      digest_(manifest.graph_digest(graph)) {}

std::vector<fs::path> EngineStore::folders() const {
    std::vector<fs::path> folders;
    if (!options_.cache_dir.empty()) folders.push_back(options_.cache_dir);
    folders.push_back(manifest_.root / "engines");
    if (const auto cache = user_cache()) folders.push_back(*cache / "engines");
    return folders;
}

std::vector<EngineStore::Record> EngineStore::candidates() const {
    std::vector<Record> records;
    for (const auto& folder : folders()) {
        for (const auto& path : record_paths(folder)) {
            const auto record = Record::read(path);
            if (!record) continue;
            const bool stale = record->graph == graph_.path && folder == manifest_.root / "engines";
            if (record->graph_digest == digest_ || stale) records.push_back(*record);
        }
    }
    // Tuned before compatible: the likely order of speed.
    const auto rank = [&](const Record& r) {
        return std::tuple(r.gpu == kAnyAmpereOrLater, r.version_compatible);
    };
    std::stable_sort(records.begin(), records.end(),
                     [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
    return records;
}

std::optional<std::string> EngineStore::misfit(const Record& record) const {
    if (record.graph_digest != digest_) return "was built from another graph or other weights";
    if (record.builder != library_.builder) {
        return text("needs the ", record.builder, " library, and this program links ", library_.builder);
    }
    if (record.platform != this_platform()) return text("was built for ", record.platform);
    if (const int order = compare_versions(record.version, library_.version);
        record.version_compatible ? order > 0 : order != 0) {
        return text("was built with version ", record.version, ", and ", library_.version, " is installed");
    }
    const auto arch = text("sm", gpu_.capability);
    if (record.gpu != arch && !(record.gpu == kAnyAmpereOrLater && gpu_.capability >= 80)) {
        return text("was built for ", record.gpu, ", and this GPU is ", arch);
    }
    if (!library_.runs_on(gpu_)) return text("needs TensorRT-RTX, which does not run on ", arch);
    // An older record names a Jetson's GPU without its SMs and memory.
    const auto bare_name = gpu_.name.substr(0, gpu_.name.find(" ("));
    if (record.gpu_name && record.gpu_name != gpu_.name && record.gpu_name != bare_name) {
        return text("was built for ", *record.gpu_name);
    }
    if (record.version_compatible && !options_.allow_host_code) {
        return "is version-compatible and holds host code: set allow_host_code (--allow-host-code) if you "
               "trust it";
    }
    return std::nullopt;
}

EngineSearch EngineStore::find() const {
    EngineSearch search;
    for (const auto& record : candidates()) {
        auto reason = misfit(record);
        if (!reason) {
            auto plan = read_file(record.plan);
            if (sha256(plan) == record.sha256)
                return {Engine{record.plan, std::move(plan), record.version_compatible}, {}};
            reason = "is damaged";
        }
        search.refusals.push_back(text(record.plan.filename(), " ", *reason));
    }
    return search;
}

fs::path EngineStore::writable_folder() const {
    const auto choices = options_.cache_dir.empty() ? folders() : std::vector{options_.cache_dir};
    for (const auto& folder : choices) {
        std::error_code error;
        fs::create_directories(folder, error);
        if (!error && access(folder.c_str(), W_OK) == 0) return folder;
    }
    throw InputError(text("Cannot store an engine in ", join(choices, " or "),
                          ". Set cache_dir (--cache-dir) to a writable folder."));
}

Engine EngineStore::add(std::string plan, const fs::path& folder) const {
    json record = {
        {"graph_digest", digest_},
        {"builder", library_.builder},
        {"version", library_.version},
        {"platform", this_platform()},
        {"gpu", text("sm", gpu_.capability)},
        // Standard TensorRT tunes an engine for one model of GPU.
        {"gpu_name", library_.standard() ? json(gpu_.name) : json()},
        {"version_compatible", false},
    };
    const auto stem = text("k", graph_.k, "-", graph_.size, "-", graph_.precision, "-", library_.builder,
                           "-sm", gpu_.capability, "-", sha256(record.dump()).substr(0, 12));
    record.update({
        {"format", kFormat},
        {"format_version", kFormatVersion},
        {"graph", graph_.path},
        {"k", graph_.k},
        {"size", {graph_.size.height, graph_.size.width}},
        {"precision", graph_.precision},
        {"sha256", sha256(plan)},
        {"attention_blocks", graph_.attention_blocks},
        {"fused_attention", nullptr},
        {"kernels", nullptr},
    });
    const auto path = folder / (stem + ".plan");
    write_atomic(path, {plan});
    write_atomic(folder / (stem + ".json"), {record.dump(2), "\n"});
    return {path, std::move(plan), false};
}

}  // namespace phasebake::detail
