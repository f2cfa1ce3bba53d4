// Reading files, their digests, and the per-user cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace phasebake::detail {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path);
std::string sha256(std::string_view bytes);
std::string file_sha256(const fs::path& path);
std::optional<fs::path> user_cache();

}  // namespace phasebake::detail
