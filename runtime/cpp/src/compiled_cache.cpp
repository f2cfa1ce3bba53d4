#include "compiled_cache.hpp"

#include <map>

#include "atomic_write.hpp"

namespace phasebake::detail {
namespace {

constexpr std::uintmax_t kMostBytes = std::uintmax_t(4) << 30;

std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first(const fs::path& folder) {
    std::multimap<fs::file_time_type, fs::path, std::greater<>> models;
    for (const auto& entry : fs::directory_iterator(folder)) {
        const auto& path = entry.path();
        // KEY-SHA256.blob: the folder may hold the user's own files too.
        if (const auto stem = path.stem().string();
            path.extension() == ".blob" && stem.size() == 97 && stem[32] == '-') {
            models.emplace(entry.last_write_time(), path);
        }
    }
    return models;
}

}  // namespace

std::optional<fs::path> find_compiled(const fs::path& folder, const std::string& key) try {
    for (const auto& [time, path] : newest_first(folder)) {
        if (path.stem().string().rfind(key, 0) != 0) continue;
        if (path.stem() == key + "-" + file_sha256(path)) {
            std::error_code read_only;
            fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
            return path;
        }
        fs::remove(path);
    }
    return std::nullopt;
} catch (const std::runtime_error&) {
    return std::nullopt;
}

void store_compiled(const fs::path& folder, const std::string& key, std::string_view content) try {
    const auto stored = folder / (key + "-" + sha256(content) + ".blob");
    write_atomic(stored, {content});
    std::uintmax_t total = 0;
    for (const auto& [time, path] : newest_first(folder)) {
        total += fs::file_size(path);
        const bool refused = path.stem().string().rfind(key, 0) == 0;
        if (path != stored && (refused || total > kMostBytes)) fs::remove(path);
    }
} catch (const std::runtime_error&) {
}

}  // namespace phasebake::detail
