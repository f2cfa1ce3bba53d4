// Reading files, and their digests.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace phasebake::detail {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path);
std::string sha256(std::string_view bytes);
std::string file_sha256(const fs::path& path);

}  // namespace phasebake::detail
