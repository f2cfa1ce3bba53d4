// A file is written whole or not at all.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <random>
#include <string_view>
#include <system_error>

#include "text.hpp"

namespace phasebake::detail {

inline void write_atomic(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces) {
    const auto partial = path.parent_path() / text(".partial-", std::random_device{}(), path.extension());
    std::error_code error;
    std::filesystem::create_directories(path.parent_path(), error);
    if (!error) {
        std::ofstream file(partial, std::ios::binary);
        for (const auto piece : pieces) file.write(piece.data(), std::streamsize(piece.size()));
        file.close();
        if (!file) error.assign(errno ? errno : EIO, std::generic_category());
    }
    if (!error) std::filesystem::rename(partial, path, error);
    if (error) {
        std::error_code ignored;
        std::filesystem::remove(partial, ignored);
        throw Error(text("Cannot write ", path, ": ", error.message(), "."));
    }
}

}  // namespace phasebake::detail
