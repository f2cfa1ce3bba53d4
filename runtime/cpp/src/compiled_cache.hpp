// Compiled models, kept between runs as runtime/backends/compiled_cache.py keeps them.
#pragma once

#include "files.hpp"

namespace phasebake::detail {

std::optional<fs::path> find_compiled(const fs::path& folder, const std::string& key);
/// Then drop the models that were used longest ago. With nowhere to write, each load compiles.
void store_compiled(const fs::path& folder, const std::string& key, std::string_view content);

}  // namespace phasebake::detail
